"""The neutral form of a model that every source produces, and how it is packed."""
