"""`cases`."""
