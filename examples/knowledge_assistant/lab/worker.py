"""Reads probe names such as `search.fusion`, and prints what each saw in the given copy."""

import json
import os
import sys
import tempfile
import traceback
from contextlib import chdir
from importlib import import_module
from pathlib import Path


def run(probe: str) -> str:
    module, _, function = probe.partition(".")
    try:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            return json.dumps(getattr(import_module(f"probes.{module}"), function)())
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return json.dumps({"broken": type(error).__name__})  # a message could hold a path


def main() -> None:
    os.environ["LAB_TARGET"] = str(Path(sys.argv[1]).resolve())
    sys.path.insert(1, os.environ["LAB_TARGET"])
    sys.dont_write_bytecode = True
    with os.fdopen(os.dup(1), "w") as observations:
        os.dup2(2, 1)  # what the copy prints must not pass for an observation
        for line in sys.stdin:
            print(run(line.strip()), file=observations, flush=True)


if __name__ == "__main__":
    main()
