"""Each runner takes a trace through one kind of policy."""
