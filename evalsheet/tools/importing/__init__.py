"""`import`: converts a log, a data set or promptfoo's files to a sheet."""
