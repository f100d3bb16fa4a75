"""Probes report what happened; tests.csv says what should. Each runs in an empty folder.

They import the copy's parts inside the function, so that a missing part costs only its own points.
"""
