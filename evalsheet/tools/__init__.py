"""The work of each command but `run`, with no printing."""
