"""Puts each labelled row to the judge, and says how far it agrees with people."""

import math
import shlex
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from statistics import NormalDist, correlation

from evalsheet.checks.judge import Pair, RubricJudge
from evalsheet.core import hints
from evalsheet.core.records import Json
from evalsheet.core.stats import SIGNIFICANT, effective_size, sign_test, wilson
from evalsheet.core.text import count
from evalsheet.errors import NoVerdict
from evalsheet.sheet.request_columns import found_again
from evalsheet.tools.calibrate.asking import NONE, Asker, reason, winner
from evalsheet.tools.calibrate.judged import Judged, Label
from evalsheet.tools.calibrate.labels import SCORES, Labels, key_of, outcome, question_in

ENOUGH_LABELS, ENOUGH_OF_A_CLASS = 30, 5
_OF_THE_LABELS_ALONE = (
    "These figures are of the labels alone. They cannot be weighted to the suite, since none is "
    "of a reply that the last run's judge graded."
)
_ONE_SIDED = (
    "The pass rate cannot be corrected: that takes labels of replies that the judge passed in "
    "the last run, and of replies that it failed."
)
Score = tuple[int, str] | NoVerdict  # with the judge's reason, or why there is none


# Statistics


def agreement(
    human: Sequence[str], judge: Sequence[str], items: float, weights: Sequence[float] = ()
) -> Json:
    """Agreement and Cohen's kappa, for ratings that tell as much as `items` independent ones.

    The interval is Wilson's for the agreement, put on kappa's scale. The usual standard error and
    the bootstrap both shrink to nothing when a few labels all agree.
    """
    rated = list(zip(human, judge, weights or [1.0] * len(human), strict=True))
    total = math.fsum(weight for *_, weight in rated)
    observed = round(math.fsum(w for ours, theirs, w in rated if ours == theirs) / total, 12)
    labels = sorted({ours for ours, _, weight in rated if weight})
    if len(labels) < 2:  # a judge that always says the same could not be told from a good one
        return {"agreement": observed, "kappa": None, "kappa_interval": None}
    chance = math.fsum(
        math.prod(math.fsum(row[2] for row in rated if row[by] == label) / total for by in (0, 1))
        for label in labels
    )
    kappa, low, high = (
        round(max(-1.0, (rate - chance) / (1 - chance)), 12) + 0.0
        for rate in (observed, *wilson(observed, items))
    )
    return {"agreement": observed, "kappa": kappa, "kappa_interval": [low, high]}


def rank_correlation(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Spearman's correlation, or None if one side never varies."""
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    return correlation(_ranks(xs), _ranks(ys))


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = sorted(values)
    return [(bisect_left(ordered, v) + bisect_right(ordered, v) + 1) / 2 for v in values]


def correlation_p_value(rho: float | None, n: int) -> float:
    """The one-sided p-value of the correlation."""
    return 1.0 if rho is None else NormalDist().cdf(-rho * math.sqrt(n - 1))


def confusion(human: Sequence[str], judge: Sequence[str]) -> dict[str, dict[str, int]]:
    """For each label, how often the judge gave each verdict."""
    pairs, verdicts = Counter(zip(human, judge, strict=True)), sorted(set(judge))
    return {label: {v: pairs[label, v] for v in verdicts} for label in sorted(set(human))}


# Asking the judge


def _share(hits: Sequence[bool]) -> float | None:
    return sum(hits) / len(hits) if hits else None


def _cautions(human: Sequence[str]) -> Iterator[str]:
    if len(human) < ENOUGH_LABELS:
        yield (
            f"Too few labels: {len(human)} cannot tell a good judge from a lucky one. "
            f"Label at least {ENOUGH_LABELS}."
        )
    rarest = min(sorted(set(human) - {"tie"}), key=human.count, default="")
    if len(set(human)) == 1:
        yield (
            f"Only one class: every label is {human[0]}, so there is no kappa, and a judge that "
            "always says so would look perfect. Add rows with another label."
        )
    elif human.count(rarest) < ENOUGH_OF_A_CLASS <= len(human) - human.count(rarest):
        yield f"Kappa rests on only {count(human.count(rarest), 'row')} labelled {rarest}."


def _length_and_scores(labels: Labels, scores: Sequence[str], bars: tuple[int, int]) -> Json:
    """Whether the judge is more generous than the labels where the output is longer."""
    on_scale = all(row.cells["human"] in SCORES for row in labels.rows)

    def value(label: str, threshold: int) -> int:
        return int(label) if on_scale else outcome(label, threshold) == "pass"

    read = [(row.cells, s) for row, s in zip(labels.rows, scores, strict=True) if s != NONE]
    lengths = [len(cells["output"]) for cells, _ in read]
    human = [value(cells["human"], bars[0]) for cells, _ in read]
    judge = [value(score, bars[1]) for _, score in read]
    excess = rank_correlation(lengths, [j - h for j, h in zip(judge, human, strict=True)])
    p_value = correlation_p_value(excess, len(read))
    by_judge = rank_correlation(lengths, judge)
    return {
        "judge": by_judge,
        "human": rank_correlation(lengths, human),
        "p_value": p_value,
        # A judge that ignores length rewards nothing, even where the labels punish it.
        "favours_longer": p_value <= SIGNIFICANT and (by_judge or 0) > 0,
    }


def _scores(labels: Labels, asker: Asker, judged: Judged | None) -> list[Score]:
    """The judge's score of each row. A reply of the last run is asked as it was there, for free."""
    folder = asker.calls.folder
    judge, requests = RubricJudge(folder, asker.calls.settings), []
    for row in labels.rows:
        question, repeat = question_in(row)._replace(files=labels.files[row.number]), 0
        if reply := judged and judged.replies.get(key_of(question)):
            question, repeat = reply.question, reply.repeat
            question = question._replace(files=found_again(folder, question.files))
        requests.append(judge.request(question, repeat))
    return asker.each(lambda request: judge.ask(asker, request), requests)


def _mistaken(verdict: str, rated: Sequence[tuple[str, str, float]]) -> float | None:
    """The share of the judge's passes, or of its fails, that people label otherwise."""
    given = [(human, weight) for human, judge, weight in rated if judge == verdict]
    total = math.fsum(weight for _, weight in given)
    wrong = math.fsum(weight for human, weight in given if human != verdict)
    return round(wrong / total, 12) if total else None


def _of_the_suite(
    labels: Labels, human: Sequence[str], given: Sequence[str], asker: Asker, judged: Judged | None
) -> tuple[Sequence[float] | None, Json, list[str]]:
    """Each label's weight in the suite, the figures that only a suite has, and cautions.

    The weights are empty if the labels are not of this suite, and None if they cannot speak for it.
    """
    if not (judged and judged.sizes):
        return (), {}, []
    keys = [key_of(question_in(row)) for row in labels.rows]
    said = [
        Label(key, ours == "pass", ours != "pass" if theirs == NONE else theirs == "pass")
        for key, ours, theirs in zip(keys, human, given, strict=True)
    ]
    found, as_run = judged.pass_rate(said), (judged.run.summary["judge"], judged.threshold)
    is_its_judge = (asker.name, asker.calls.settings.judge_threshold) == as_run
    if not (found or (is_its_judge and any(key.input in judged.inputs for key in keys))):
        return (), {}, [_OF_THE_LABELS_ALONE]
    # Labels of earlier replies only stand in until there are enough of the run's own.
    with_earlier = found.get("labelled", 0) < min(ENOUGH_LABELS, len(judged.replies) or 1)
    weights, cautions = judged.weights(said, with_earlier=with_earlier), []
    if unasked := sum(not judged.asks(key) for key in keys):
        cautions.append(
            f"The suite's figures leave out {count(unasked, 'label')} of an input or a rubric "
            "that the last run did not put to the judge."
        )
    more = hints.command("calibrate", shlex.quote(labels.name), f"--sample {ENOUGH_LABELS}")
    earlier = sum(judged.asks(key) and key not in judged.replies for key in keys)
    if weights is None or (found and found["pass_rate"]["corrected"] is None):
        cautions.append(f"{_ONE_SIDED} Label more: {more}")
    elif not judged.replies:
        cautions.append(f"For a corrected pass rate, first run here: {hints.command('run')}")
    elif not found:
        cautions.append(
            f"These figures are of earlier replies. For a corrected pass rate, label more: {more}"
        )
    elif earlier:
        which = "The pass rate leaves" if with_earlier else "The suite's figures leave"
        cautions.append(f"{which} out {count(earlier, 'label')} of earlier replies.")
    if weights:
        rated = list(zip(human, given, weights, strict=True))
        found["false_pass_rate"] = _mistaken("pass", rated)
        found["false_fail_rate"] = _mistaken("fail", rated)
    return weights, found, cautions


def _of_scores(labels: Labels, asker: Asker, label_threshold: int, judged: Judged | None) -> Json:
    threshold, rows = asker.calls.settings.judge_threshold, [row.cells for row in labels.rows]
    answers = _scores(labels, asker, judged)
    scores = [NONE if isinstance(answer, NoVerdict) else str(answer[0]) for answer in answers]
    human = [outcome(row["human"], label_threshold) for row in rows]
    verdicts = {bar: [outcome(score, bar) for score in scores] for bar in range(2, 6)}
    weights, of_suite, cautions = _of_the_suite(labels, human, verdicts[threshold], asker, judged)
    items = effective_size(weights) if weights else len(rows)
    at = {bar: agreement(human, verdicts[bar], items, weights or ()) for bar in range(2, 6)}
    if weights is None:
        at = {bar: each | {"kappa": None, "kappa_interval": None} for bar, each in at.items()}
    best = max(at, key=lambda bar: (at[bar]["kappa"] or 0, -abs(bar - threshold)))
    differing = [
        {
            "id": row.cells["id"],
            "row": row.number,
            "human": row.cells["human"],
            "judge": score,
            "fault": {NONE: "error", "pass": "false pass", "fail": "false fail"}[given],
            "reason": str(answer) if isinstance(answer, NoVerdict) else answer[1],
        }
        for row, wanted, score, answer in zip(labels.rows, human, scores, answers, strict=True)
        if (given := outcome(score, threshold)) != wanted
    ]
    return at[threshold] | {
        "errors": scores.count(NONE),
        "threshold": threshold,
        "label_threshold": label_threshold,
        "classes": {name: human.count(name) for name in ("pass", "fail")},
        "false_passes": sum(row["fault"] == "false pass" for row in differing),
        "false_fails": sum(row["fault"] == "false fail" for row in differing),
        "best_threshold": None if at[best]["kappa"] is None else best,
        "thresholds": {str(bar): figures for bar, figures in at.items()},
        "confusion": confusion([row["human"] for row in rows], scores),
        "length": _length_and_scores(labels, scores, (label_threshold, threshold)),
        "cautions": [*_cautions(list(compress(human, weights)) if weights else human), *cautions],
        "disagreements": differing,
        **of_suite,
    }


def _length_and_winners(labels: Labels, winners: Sequence[tuple[str, str]]) -> Json:
    """How often the longer output wins, and a sign test of the pairs where the raters part."""
    judge: list[bool] = []
    human: list[bool] = []
    leanings = []
    for row, both in zip(labels.rows, winners, strict=True):
        if gap := len(row.cells["output_a"]) - len(row.cells["output_b"]):
            longer = {"A": gap > 0, "B": gap < 0}
            picks = [longer[name] for name in both if name in longer]
            label = [longer[name] for name in [row.cells["human"]] if name in longer]
            judge += picks
            human += label
            if len(picks) == 2 and (leaning := sum(picks) - (2 * label[0] if label else 1)):
                leanings.append(leaning > 0)
    p_value = sign_test(leanings.count(False), len(leanings))
    return {
        "judge": _share(judge),
        "human": _share(human),
        "p_value": p_value,
        "favours_longer": p_value <= SIGNIFICANT and (_share(judge) or 0) > 0.5,
    }


def _of_pairs(labels: Labels, asker: Asker) -> Json:
    rows = [row.cells for row in labels.rows]
    texts = [(row["input"], row["output_a"], row["output_b"]) for row in rows]
    choices = asker.in_both_orders(
        [
            Pair(*each, labels.files[row.number])
            for each, row in zip(texts, labels.rows, strict=True)
        ]
    )
    winners = [(winner(straight), winner(swapped)) for straight, swapped in choices]
    human = [row["human"] for row in rows]
    straight, swapped = ([both[order] for both in winners] for order in (0, 1))
    first_won = [name == "A" for name in straight if name in ("A", "B")]
    first_won += [name == "B" for name in swapped if name in ("A", "B")]
    return agreement(human * 2, straight + swapped, len(rows)) | {
        "errors": sum(NONE in both for both in winners),
        "agreement_by_order": [
            agreement(human, order, len(rows))["agreement"] for order in (straight, swapped)
        ],
        "consistency": _share([one == other != NONE for one, other in winners]),
        "first_position": _share(first_won),
        "confusion": confusion(human * 2, straight + swapped),
        "length": _length_and_winners(labels, winners),
        "cautions": list(_cautions(human)),
        "disagreements": [
            {
                "id": row.cells["id"],
                "row": row.number,
                "human": label,
                "judge": list(both),
                "fault": "error" if NONE in both else "wrong" if len({*both}) == 1 else "order",
                "reason": reason(max(asked, key=lambda c: (winner(c) == NONE, winner(c) != label))),
            }
            for row, label, both, asked in zip(labels.rows, human, winners, choices, strict=True)
            if both != (label, label)
        ],
    }


def measure(labels: Labels, asker: Asker, label_threshold: int, judged: Judged | None) -> Json:
    """The judge's figures on these labels. A missing verdict counts as a disagreement."""
    if labels.kind == "pairwise":
        figures = _of_pairs(labels, asker)
    else:
        figures = _of_scores(labels, asker, label_threshold, judged)
    return {
        "judge": asker.name,
        "kind": labels.kind,
        "labels": Path(labels.name).name,
        "n": len(labels.rows),
        "unlabelled": labels.unlabelled,
        **figures,
    }
