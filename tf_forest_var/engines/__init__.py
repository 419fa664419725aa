"""The ways from encoded rows to leaves: native ops, stock ops, or leaves that are given."""
