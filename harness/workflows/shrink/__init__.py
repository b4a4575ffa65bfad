"""`shrink`."""
