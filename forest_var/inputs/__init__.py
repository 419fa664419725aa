"""Turns features, as users hold them, into the matrix that the trees read."""
