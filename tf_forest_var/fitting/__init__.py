"""adapt and calibrate, on NumPy arrays. Each makes parts of a `FittedModel`."""
