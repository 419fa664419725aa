"""A layer without Keras: its state, the changes to it, and its storage."""
