"""Trees, features and leaf statistics as NumPy arrays."""
