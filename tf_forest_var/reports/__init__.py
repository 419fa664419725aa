"""Results that print as a table and have a plot."""
