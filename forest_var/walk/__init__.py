"""Takes encoded rows to their leaves, and sums up the leaves' values."""
