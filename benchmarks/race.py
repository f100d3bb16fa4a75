"""Races evalsheet against a bare script on a loopback model. `make bench` runs it (Linux)."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent


@contextmanager
def track(cases: int, latency: float) -> Iterator[tuple[Path, str]]:
    """A new suite and a new server."""
    command = [sys.executable, str(HERE / "server.py"), str(latency)]
    with (
        tempfile.TemporaryDirectory() as name,
        subprocess.Popen(command, stdout=subprocess.PIPE) as server,
    ):
        folder = Path(name)
        (folder / "prompts").mkdir()
        (folder / "prompts/v1.txt").write_text("{input}")
        rows = (
            f"c{n},Reply with the word answer-{n},answer-{n},exact_match\n" for n in range(cases)
        )
        with (folder / "tests.csv").open("w") as sheet:
            sheet.write("id,input,expected,assertion_type\n")
            sheet.writelines(rows)
        assert server.stdout
        try:
            yield folder, f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds from start to exit, and peak memory in MB."""
    environment = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "unused"}
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} exited with {process.returncode}")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def require_all_passed(results: Path, cases: int) -> None:
    with results.open(encoding="utf-8-sig", newline="") as file:
        passed = sum(row["status"] == "pass" for row in csv.DictReader(file))
    if passed != cases:
        sys.exit(f"{results.name}: {passed} of {cases} passed, so the time means nothing")


def report(title: str, measured: tuple[float, float], bare: float | None) -> None:
    against = f"{bare:.2f} | {measured[0] / bare:.2f}" if bare else " | "
    print(f"| {title} | {measured[0]:.2f} | {measured[1]:.0f} | {against} |", flush=True)


def race(
    cases: int, workers: int, latency: float, laps: dict[str, str], *, large: bool = False
) -> None:
    """Each lap is a title and a model. They share a cache, so a model's second lap is warm."""
    with track(cases, latency) as (folder, url):
        bare = None
        if not large:
            bare, _ = timed(folder, str(HERE / "bare.py"), url, str(workers))
            require_all_passed(folder / "bare.csv", cases)
        for title, model in laps.items():
            flags = ("--model", model, "--base-url", url, "--workers", str(workers))
            report(title, timed(folder, "-m", "evalsheet", "run", *flags), bare)
            require_all_passed(folder / "results/results.csv", cases)
        if cases >= 10_000:
            timed(folder, "-m", "evalsheet", "regress", "--update")
            report("`regress` on them", timed(folder, "-m", "evalsheet", "regress"), None)


if __name__ == "__main__":
    print("| Race | Seconds | MB | Bare script | Ratio |\n|---|---|---|---|---|")
    race(30, 8, 0, {"30 cases": "chat:m"})
    race(10_000, 32, 0, {"10,000 cases, 32 workers": "chat:m", "again, from the cache": "chat:m"})
    race(
        2_000,
        64,
        0.2,
        {"2,000 cases, 200 ms, 64 workers": "chat:m", "through `openai:`": "openai:m"},
    )
    race(100_000, 32, 0, {"100,000 cases, 32 workers": "chat:m"}, large=True)
