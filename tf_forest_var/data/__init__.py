"""Turns tables, as users hold them, into labelled rows and one feature matrix."""
