"""The judge's prompts, and reading its verdicts."""
