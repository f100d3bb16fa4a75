"""The steps that runner.py and regress.py put together."""
