"""What the importers of boosted models share."""
