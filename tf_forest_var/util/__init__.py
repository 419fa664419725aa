"""Progress, random numbers and optional imports. Nothing here knows about trees."""
