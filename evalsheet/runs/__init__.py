"""A run: plan it, attempt each job, score the attempts and save the results."""
