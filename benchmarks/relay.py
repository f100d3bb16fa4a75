"""Measures an application with the relay and without it. `make bench` runs it (Linux)."""

import compileall
import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from race import HERE, counts_of, require_all_passed, timed, track

# It uses no SDK, whose own time and memory would hide the relay's.
APPLICATION = """
import json, os, time
from http.client import HTTPConnection
from urllib.parse import urlsplit

url = urlsplit(os.environ["OPENAI_BASE_URL"])
connection = HTTPConnection(url.netloc)

def send(prompt, **more):
    body = {"model": "m", "max_tokens": 3, "messages": [{"role": "user", "content": prompt}]}
    connection.request("POST", url.path + "/chat/completions", json.dumps(body | more).encode())
    return connection.getresponse()

def one_step(prompt):
    return json.load(send(prompt))["choices"][0]["message"]["content"]

def three_steps(prompt):
    return one_step("Summarise " + one_step("Research " + one_step(prompt)))

def call_seconds(prompt):
    started = time.perf_counter()
    one_step(prompt)
    return f"{time.perf_counter() - started:f}"

def first_event_seconds(prompt):
    started = time.perf_counter()
    response = send(prompt, stream=True)
    assert b"first" in response.readline()
    seconds = time.perf_counter() - started
    response.read()
    return f"{seconds:f}"
"""
PRICES = "prices.m = {input = 1000, output = 1000}\n"
DOLLARS_A_CALL = 0.023  # at those prices, for the server's 23 tokens
SIDES = ("--relay", "--no-relay")
RESULTS = "results/results.csv"


@contextmanager
def application(cases: int, *server_flags: str) -> Iterator[tuple[Path, str]]:
    """A new suite that holds the application, and a new server as its provider."""
    with track(cases, *server_flags) as (folder, url):
        (folder / "app.py").write_text(APPLICATION)
        (folder / "evalsheet.toml").write_text(PRICES)
        (folder / ".env").write_text(f"OPENAI_BASE_URL={url}\n")
        yield folder, url


def run(folder: Path, function: str, *flags: str, code: int = 0) -> float:
    """Peak memory in MB, of the largest process."""
    command = ("-m", "evalsheet", "run", "--model", f"python:app.py:{function}", *flags)
    return timed(folder, *command, code=code)[1]


def report(title: str, *cells: object) -> None:
    print(f"| {' | '.join(map(str, (title, *cells)))} |", flush=True)


def calls_of_three_runs(side: str) -> list[int]:
    """A first run, the same again, and one after an edit to the last step."""
    calls: list[int] = []
    with application(100) as (folder, url):
        for source in (APPLICATION, APPLICATION, APPLICATION.replace("Summarise", "Shorten")):
            (folder / "app.py").write_text(source)
            run(folder, "three_steps", side)
            require_all_passed(folder / RESULTS, 100)
            calls.append(counts_of(url)["requests"] - sum(calls))
    return calls


def cache() -> None:
    runs = ("a first run of 100 cases of 3 steps", "a second run", "after an edit to the last step")
    for title, *calls in zip(runs, *map(calls_of_three_runs, SIDES), strict=True):
        report(f"Calls that reach the provider: {title}", *calls, "")


def milliseconds(function: str, cases: int, side: str) -> float:
    """The median, as the application timed it. No call is in the cache, and each is stored."""
    with application(cases) as (folder, _):
        run(folder, function, side, "--workers", "1")
        with (folder / RESULTS).open(encoding="utf-8-sig", newline="") as file:
            return 1000 * median(float(row["actual"]) for row in csv.DictReader(file))


def delays() -> None:
    for title, function, cases in (
        ("A call, median ms", "call_seconds", 1000),
        ("A stream's first event, 100 ms before the rest, median ms", "first_event_seconds", 40),
    ):
        relayed, direct = (milliseconds(function, cases, side) for side in SIDES)
        report(title, f"{relayed:.2f}", f"{direct:.2f}", f"{relayed - direct:.2f} added")


def calls_under(*flags: str, code: int = 3) -> int:
    with application(200, "--latency", "0.05") as (folder, url):
        run(folder, "three_steps", "--workers", "16", *flags, code=code)
        return counts_of(url).get("requests", 0)


def caps() -> None:
    spent = DOLLARS_A_CALL * calls_under("--relay", "--budget", "2")
    calls_under("--no-relay", "--budget", "2", code=2)
    report("Spent under `--budget 2`, 16 workers", f"${spent:.2f}", "refuses to run", "")
    calls = (calls_under(side, "--max-calls", "100") for side in SIDES)
    report("Calls under `--max-calls 100`, 16 workers", *calls, "")


def peak(cases: int, side: str | None) -> float:
    """With one call a case. With no side, the model is a `chat:` prompt."""
    with application(cases) as (folder, url):
        if side:
            megabytes = run(folder, "one_step", side, "--workers", "8")
        else:
            flags = ("--model", "chat:m", "--base-url", url, "--workers", "8")
            megabytes = timed(folder, "-m", "evalsheet", "run", *flags)[1]
        require_all_passed(folder / RESULTS, cases)
    return megabytes


def memory() -> None:
    relayed, direct, prompt = (
        f"{peak(10_000, side) - peak(1_000, side):.1f}" for side in (*SIDES, None)
    )
    title = "Growth in peak MB, from 1,000 to 10,000 calls"
    report(title, relayed, direct, f"{prompt} for a `chat:` prompt")


if __name__ == "__main__":
    compileall.compile_dir(HERE.parent / "evalsheet", quiet=1)  # as pip does for a wheel
    print("| Measure | With the relay | Without | Note |\n|---|---|---|---|")
    for measure in (cache, delays, caps, memory):
        measure()
