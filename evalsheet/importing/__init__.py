"""Converts the tests of another tool, or a data set, to a sheet. Nothing in them is ever run."""
