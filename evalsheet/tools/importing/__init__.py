"""`import`: converts a log, a data set or a promptfoo CSV to a sheet."""
