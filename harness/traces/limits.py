"""How much input is read. Each limit is far above real use, and stops a runaway file early."""

MAX_EVENTS = 100_000_000
"""Allocations, frees and trims in one trace."""

MAX_DECOMPRESSED_BYTES = 64 << 30

MAX_EXPANSION = 600
"""Bytes out per byte of gzip. A log that repeats one pair of events stays below 520."""

EXPANSION_GRACE_BYTES = 64 << 20
"""Data up to this size may expand by any factor."""

MAX_LINE_BYTES = 16 << 20
"""Streamed JSON may be all one line, so there this bounds a value instead."""

MAX_JSON_DEPTH = 200

MAX_JSON_DIGITS = 4000

MAX_IN_MEMORY_BYTES = 4 << 30
"""What cannot be streamed: a pipe's content, and JSON that is parsed whole."""
