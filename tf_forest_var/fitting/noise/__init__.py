"""What `calibrate` fits on the features themselves: noise trees, segments and limits."""
