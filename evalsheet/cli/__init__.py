"""One file a command, each with `add_arguments` and `execute`. Only these print and exit."""
