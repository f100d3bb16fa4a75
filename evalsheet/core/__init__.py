"""The records and the pure helpers that every other layer uses."""
