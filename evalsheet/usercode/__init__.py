"""Running users' Python: its environment, its processes, and the files that it reads."""
