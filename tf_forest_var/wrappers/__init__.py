"""Wraps the TensorFlow ops that fitting uses, so that it sees NumPy arrays only."""
