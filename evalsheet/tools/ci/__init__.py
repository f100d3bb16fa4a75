"""The gate in a CI service: its workflow, and whether a branch needs a run."""
