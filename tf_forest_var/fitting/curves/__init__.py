"""What is fitted to honest residuals: the calibrated mean, variance and quantiles."""
