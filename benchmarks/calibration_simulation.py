"""How near the corrected pass rate comes to the true one, and how often its interval holds it.

Only the draw of the labels is simulated. They are shared out, weighted and bounded by the
functions that `calibrate` uses. The seeds are fixed, so the table repeats.
"""

import argparse
import random
from collections import Counter
from itertools import islice
from statistics import fmean

from evalsheet.core.stats import effective_size
from evalsheet.tools.calibrate.measure import agreement
from evalsheet.tools.calibrate.weighting import Labelled, corrected, side_of, turns

# By the judge's verdict: how many of those replies people pass, and how many they fail.
JUDGES = {
    # GPT-4 Turbo on FaithBench's summaries, against that dataset's annotators.
    "weak": {"fail": (27, 111), "pass": (212, 400)},
    "lenient": {"fail": (10, 40), "pass": (340, 110)},
    "good": {"fail": (10, 85), "pass": (390, 15)},
    "good, nearly all pass": {"fail": (1, 4), "pass": (192, 3)},
}
COLUMNS = (
    *("Judge", "Labels", "Judge's rate", "True rate", "Mean estimate", "Interval holds it"),
    *("Mean width", "True kappa", "Mean kappa", "Unweighted"),
)


def kappa(labels: dict[str, list[str]], sizes: dict[str, int] | None = None) -> float:
    """Of people's labels by the judge's verdict, weighted to `sizes` if they are given."""
    rows = [(label, verdict) for verdict, given in labels.items() for label in given]
    weights = [sizes[verdict] / len(labels[verdict]) if sizes else 1 for _, verdict in rows]
    human, judge = zip(*rows, strict=True)
    return agreement(human, judge, effective_size(weights), weights)["kappa"] or 0.0


def row(name: str, size: int, trials: int) -> list[str]:
    replies = {v: ["pass"] * right + ["fail"] * wrong for v, (right, wrong) in JUDGES[name].items()}
    sizes = {verdict: len(each) for verdict, each in replies.items()}
    total, rng = sum(sizes.values()), random.Random(f"{name} {size}")
    truth = sum(each.count("pass") for each in replies.values()) / total
    shares = Counter(islice(turns([0, 0], [*sizes.values()]), size))
    figures = []
    for _ in range(trials):
        drawn = {v: rng.sample(replies[v], shares[n]) for n, v in enumerate(replies)}
        labels = {v: [Labelled(1, label == "pass") for label in drawn[v]] for v in drawn}
        estimate, low, high = corrected([side_of(n, n, labels[v]) for v, n in sizes.items()])
        holds = low - 1e-9 <= truth <= high + 1e-9
        figures.append((estimate, holds, high - low, kappa(drawn, sizes), kappa(drawn)))
    *rates, weighted, unweighted = map(fmean, zip(*figures, strict=True))
    cells = [f"{rate:.1%}" for rate in (sizes["pass"] / total, truth, *rates)]
    return [name, str(size), *cells, *(f"{k:.2f}" for k in (kappa(replies), weighted, unweighted))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args().trials
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    for name in JUDGES:
        for size in (30, 50, 100):
            print(f"| {' | '.join(row(name, size, trials))} |")


if __name__ == "__main__":
    main()
