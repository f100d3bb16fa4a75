"""Blocks a merge whose results fall below baseline.json. See `python regress.py --help`."""

import sys
from pathlib import Path

try:
    from evalsheet import Decision, Gate, decide, regress_command
except ModuleNotFoundError as missing:
    print(f"{missing}. In a clone of evalsheet, run: python -m pip install .", file=sys.stderr)
    sys.exit(2)


def regress(gate: Gate) -> Decision:
    results = gate.results()  # exit 2 if anything that the run read has changed since
    baseline = gate.baseline()  # baseline.json, here or at the commit that --against names
    samples = gate.ask_again(results, baseline)  # only with --confirm
    return decide(results, baseline, gate.rules, samples)


if __name__ == "__main__":
    # Reads the flags, calls regress(), prints GO or BLOCK, and exits with 0, 1, 2 or 3.
    regress_command(regress, Path(__file__).parent)
