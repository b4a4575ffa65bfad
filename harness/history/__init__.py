"""The two modules that asv loads by their paths, which therefore never move."""
