"""`nightly`."""
