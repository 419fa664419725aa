"""What adapt and calibrate have fitted, and the arithmetic that gives it its meaning."""
