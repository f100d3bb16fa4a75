"""How often the gate blocks a noisy model, with and without a real regression.

Only the model is simulated: each case has a chance of passing. The verdicts come from the gate's
own `gather` and `decide`, and the records from its `make_records`. The seeds are fixed,
so the table repeats.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace

from evalsheet.core.records import Check
from evalsheet.core.snapshots import Baseline, Entry, Results, Test, Version
from evalsheet.core.stats import Counts
from evalsheet.gate.decide import decide
from evalsheet.gate.evidence import Draw, gather, make_records
from evalsheet.gate.pairing import Pairing
from evalsheet.settings import Settings

# How many cases passed none, one, two … of their samples.
NOISE = {
    "assumed": [10, 0, 2, 3, 3, 3, 3, 3, 2, 1, 70],
    # Code Llama 7B on CRUXEval's input prediction (MIT): 800 cases, 10 samples, temperature 0.2.
    "CRUXEval": [420, 22, 32, 18, 16, 20, 14, 17, 10, 21, 210],
    # A GPT-4o agent on tau-bench's airline tasks (MIT): 50 tasks, 4 trials.
    "tau-bench": [14, 12, 10, 4, 10],
}
STEADY = 0.995
# What the first cases of the suite, which were steady, fall to.
FALLS = {"harmless": [], "one broken": [0.02], "one at 50%": [0.5], "three at 50%": [0.5] * 3}
CHANGES = (*FALLS, "10 points lower")
API, APPLICATION, SERVER = "chat:simulated", "python:app.py:simulated", "its server"
# Each table's columns. What lies outside git reaches the old version too.
TABLES = {
    API: [(change, False) for change in CHANGES],
    APPLICATION: [
        *((change, False) for change in ("harmless", "one broken", "three at 50%")),
        *((change, True) for change in ("one broken", "10 points lower")),
    ],
}
TEST = Test("a question", (Check("exact_match", "an answer"),))


def chances(noise: str, size: int, change: str, rng: random.Random) -> dict[str, list[float]]:
    histogram = NOISE[noise]
    rates = [passes / (len(histogram) - 1) for passes in range(len(histogram))]
    old = [min(max(rate, 1 - STEADY), STEADY) for rate in rng.choices(rates, histogram, k=size)]
    if change not in FALLS:
        kept = max(0, 1 - 0.1 * size / sum(old))
        return {"old": old, "new": [chance * kept for chance in old]}
    rest = old[len(fallen := FALLS[change]) :]
    return {"old": [STEADY] * len(fallen) + rest, "new": fallen + rest}


class Simulated:
    """Fresh samples. One that is asked for twice is drawn once, as a stored one is paid once."""

    def __init__(self, rates: dict[str, list[float]], rng: random.Random) -> None:
        self._rates, self._rng = rates, rng
        self.drawn: dict[Draw, frozenset[Check]] = {}

    def failed_checks(self, draws: Sequence[Draw]) -> list[frozenset[Check]]:
        for draw in draws:
            passed = self._rng.random() < self._rates[draw.side][int(draw.id)]
            self.drawn.setdefault(draw, frozenset(() if passed else TEST.checks))
        return [self.drawn[draw] for draw in draws]

    def old_server(self) -> str:
        return SERVER


def run(model: str, prompt: str, rates: list[float], repeat: int, rng: random.Random) -> Results:
    entries = [
        Entry(TEST, "pass" if 2 * passes > repeat else "fail", Counts(passes, repeat))
        for passes in range(repeat + 1)
    ]
    passes = (sum(rng.random() < rate for _ in range(repeat)) for rate in rates)
    cases = {str(number): entries[each] for number, each in enumerate(passes)}
    servers = {"model": SERVER} if model == API else {}
    return Results(cases, model, version=Version(model, prompt), servers=servers)


def first_baseline(model: str, rates: list[float], rng: random.Random) -> Baseline:
    """What a plain `run` and `regress --update` make."""
    ran = run(model, "old {input}", rates, 1, rng)
    baseline = Baseline(ran.entries, model, version=ran.version, servers=ran.servers)
    if model == API:
        return baseline
    passing = [name for name, entry in baseline.entries.items() if entry.status == "pass"]
    records = make_records(passing, baseline, Simulated({"new": rates}, rng))
    lines = {
        name: replace(entry, record=records.get(name)) for name, entry in baseline.entries.items()
    }
    return replace(baseline, entries=lines)


def simulate(
    model: str,
    noise: str,
    size: int,
    change: str,
    trials: int,
    *,
    outside_git: bool = False,
    repeat: int = 1,
    confirm: bool = True,
) -> tuple[float, float]:
    """The share of the trials that were blocked, and the extra calls for each case in the suite."""
    rng, rules = random.Random(f"{noise} {size} {change}"), Settings()
    blocked = calls = 0
    for _ in range(trials):
        rates = chances(noise, size, change, rng)
        baseline = first_baseline(model, rates["old"], rng)
        results = run(model, "new {input}", rates["new"], repeat, rng)
        source = Simulated(rates | {"old": rates["new"]} if outside_git else rates, rng)
        evidence = gather(Pairing(baseline, results), rules, source) if confirm else None
        blocked += decide(results, baseline, rules, evidence).verdict == "BLOCK"
        calls += len(source.drawn)
    return blocked / trials, calls / trials / size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 100, 500])
    parser.add_argument("--repeat", type=int, default=1, help="of the run that is gated")
    parser.add_argument("--no-confirm", dest="confirm", action="store_false")
    parser.add_argument("--application", action="store_true", help="in place of an API model")
    given = parser.parse_args()
    columns = TABLES[model := APPLICATION if given.application else API]
    titles = (change + ", outside git" * outside for change, outside in columns)
    print(f"| Noise | Cases | {' | '.join(titles)} |\n|---|--:|{'--:|' * len(columns)}")
    how = {"repeat": given.repeat, "confirm": given.confirm}
    for noise in NOISE:
        for size in given.sizes:
            found = (
                simulate(model, noise, size, change, given.trials, outside_git=outside, **how)
                for change, outside in columns
            )
            cells = " | ".join(f"{blocked:.1%} ({calls:.2f})" for blocked, calls in found)
            print(f"| {noise} | {size} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
