"""`history`."""
