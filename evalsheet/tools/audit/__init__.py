"""`audit`: finds checks that a wrong reply would pass."""
