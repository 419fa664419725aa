"""Reads and writes fitted models. docs/format.md specifies the format."""
