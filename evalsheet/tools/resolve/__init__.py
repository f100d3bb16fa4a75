"""`resolve`: settles a git conflict in a suite's files."""
