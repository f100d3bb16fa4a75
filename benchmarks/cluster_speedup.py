"""What a second Dask worker gains, and what Dask costs a case. python cluster_speedup.py

It starts a scheduler and two workers on 127.0.0.1, and needs the dask extra and two idle cores.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

BUSY_CASES, INSTANT_CASES = 60, 500
APP = """
def busy(prompt):
    sum(n * n % 7 for n in range(1_500_000))
    return prompt

def instant(prompt):
    return prompt
"""
# The HTTP port would listen on every interface, even with no dashboard.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(folder: Path, ready: str, *arguments: str) -> Iterator[str]:
    """Gives what follows `ready` in the process's log."""
    with tempfile.NamedTemporaryFile("w", dir=folder) as log:
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with subprocess.Popen(command, cwd=folder, stderr=log) as process:
            try:
                while ready not in (text := Path(log.name).read_text()):
                    if process.poll() is not None:
                        sys.exit(text)
                    time.sleep(0.05)
                yield text.partition(ready)[2].split()[0]
            finally:
                process.kill()


def seconds(folder: Path, function: str, cases: int, *flags: str) -> float:
    """As the run reports them: without start-up, and without connecting to the scheduler."""
    rows = "".join(f"c{n},q{n},q{n},exact_match\n" for n in range(cases))
    (folder / "tests.csv").write_text(f"id,input,expected,assertion_type\n{rows}")
    run = [sys.executable, "-m", "evalsheet", "run", "--json", "--min-score", "100"]
    command = [*run, "--model", f"python:app.py:{function}", *flags]
    return float(json.loads(subprocess.check_output(command, cwd=folder))["seconds"])


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "app.py").write_text(APP)
        address = stack.enter_context(dask(folder, "Scheduler at:", "scheduler", "--port", "0"))
        times = []
        for _ in range(2):
            worker = ("worker", address, "--nthreads", "1", "--no-nanny")
            stack.enter_context(dask(folder, "Registered to:", *worker))
            times.append(seconds(folder, "busy", BUSY_CASES, "--cluster", address))
        remote = seconds(folder, "instant", INSTANT_CASES, "--cluster", address)
        local = seconds(folder, "instant", INSTANT_CASES)
    print(f"one worker:  {times[0]:.1f} s for {BUSY_CASES} CPU-bound cases")
    print(f"two workers: {times[1]:.1f} s")
    print(f"speed-up:    {times[0] / times[1]:.2f}x")
    print(
        f"overhead:    {1000 * (remote - local) / INSTANT_CASES:.1f} ms a case "
        f"({INSTANT_CASES:,} instant cases: {remote:.2f} s on the cluster, {local:.2f} s locally)"
    )


if __name__ == "__main__":
    main()
