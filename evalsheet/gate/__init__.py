"""The gate: are the results fresh, what changed, what is the evidence, and is it accepted?"""
