"""Reads labelled rows, and tells which of them repeat or have been seen before."""
