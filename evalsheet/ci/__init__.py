"""Setting up the gate in a CI service."""
