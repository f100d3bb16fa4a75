"""The registry of checks, the built-in families, and grading a reply with them."""
