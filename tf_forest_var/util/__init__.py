"""Arguments, progress, threads and optional imports. Nothing here knows about trees."""
