"""From features to outputs, distributions and tables of results."""
