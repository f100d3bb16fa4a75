"""Runs tests.csv against a model and writes results/results.csv. See `python runner.py --help`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

try:
    from evalsheet import Run, Suite, run_command
except ModuleNotFoundError as missing:
    print(f"{missing}. In a clone of evalsheet, run: python -m pip install .", file=sys.stderr)
    sys.exit(2)


def run(suite: Suite) -> Run:
    """By now the sheet, the prompt and the flags have been loaded and found valid."""
    with ThreadPoolExecutor(suite.workers) as pool:
        # `attempt` asks the cache, then the model, with retries, and runs assertions.py's checks.
        # It never raises: a call that fails becomes that one case's error.
        attempts = list(pool.map(suite.attempt, suite.jobs()))
    return suite.save(attempts)


if __name__ == "__main__":
    # Reads the flags, calls run(), prints the summary, and exits with 0, 1, 2 or 3.
    run_command(run, Path(__file__).parent)
