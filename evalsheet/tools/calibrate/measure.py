"""Puts each labelled row to the judge, and says how far it agrees with people."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import NormalDist, correlation

from evalsheet.checks.judge import RubricJudge
from evalsheet.core.records import Json, Question
from evalsheet.core.stats import SIGNIFICANT, sign_test, wilson
from evalsheet.core.text import clip, count, listed
from evalsheet.errors import NoVerdict
from evalsheet.reports.figures import spend_line
from evalsheet.reports.terminal import INDENT, MOST_IN_FULL
from evalsheet.tools.calibrate.asking import NONE, Asker, reason, winner
from evalsheet.tools.calibrate.labels import KIND, PROMPT_OF, SCORES, Labels

ENOUGH_LABELS, ENOUGH_OF_A_CLASS = 30, 5


# Statistics


def agreement(human: Sequence[str], judge: Sequence[str], items: int) -> Json:
    """Agreement and Cohen's kappa, for ratings of `items` independent things.

    The interval is Wilson's for the agreement, put on kappa's scale. The usual standard error and
    the bootstrap both shrink to nothing when a few labels all agree.
    """
    n, given = len(human), Counter(judge)
    observed = sum(ours == theirs for ours, theirs in zip(human, judge, strict=True)) / n
    if len(set(human)) < 2:  # a judge that always says the same could not be told from a good one
        return {"agreement": observed, "kappa": None, "kappa_interval": None}
    chance = sum(times * given[label] for label, times in Counter(human).items()) / n**2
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


def _outcome(label: str, threshold: int) -> str:
    """A score becomes pass or fail."""
    return label if label not in SCORES else "pass" if int(label) >= threshold else "fail"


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
        return int(label) if on_scale else _outcome(label, threshold) == "pass"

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


def _of_scores(labels: Labels, asker: Asker, label_threshold: int) -> Json:
    settings, rows = asker.calls.settings, [row.cells for row in labels.rows]
    judge, threshold = RubricJudge(asker.calls.folder, settings), settings.judge_threshold
    questions = (Question(PROMPT_OF[r[KIND]], r["input"], r["output"], r["rubric"]) for r in rows)
    requests = [judge.request(question) for question in questions]
    answers = asker.each(lambda request: judge.ask(asker, request), requests)
    scores = [NONE if isinstance(answer, NoVerdict) else str(answer[0]) for answer in answers]
    human = [_outcome(row["human"], label_threshold) for row in rows]
    at = {
        bar: agreement(human, [_outcome(s, bar) for s in scores], len(rows)) for bar in range(2, 6)
    }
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
        if (given := _outcome(score, threshold)) != wanted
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
        "cautions": list(_cautions(human)),
        "disagreements": differing,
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
    choices = asker.in_both_orders([(r["input"], r["output_a"], r["output_b"]) for r in rows])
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


def measure(labels: Labels, asker: Asker, label_threshold: int) -> Json:
    """The judge's figures on these labels. A missing verdict counts as a disagreement."""
    pairs = labels.kind == "pairwise"
    figures = _of_pairs(labels, asker) if pairs else _of_scores(labels, asker, label_threshold)
    return {
        "judge": asker.name,
        "kind": labels.kind,
        "labels": Path(labels.name).name,
        "n": len(labels.rows),
        "unlabelled": labels.unlabelled,
        **figures,
    }


# The report for a terminal


def _rate(share: float | None) -> str:
    return "none" if share is None else f"{round(100 * share, 1):g}%"


def judge_spend_line(spend: Json) -> str:
    """One line on the calls and cost of a command that asks only a judge or an embedder."""
    if spend["replayed"]:
        return "Replayed: no judge was called."
    line = spend_line(spend).removeprefix(
        "0 calls, " if spend["judge_calls"] or spend.get("embedder_calls") else ""
    )
    return line + (f". Stopped: {spend['stopped']}" if spend["stopped"] else "")


def _disagreements(rows: Sequence[Json]) -> Iterator[str]:
    causes: dict[str, list[str]] = {}
    for row in rows:
        if row["fault"] == "error":
            causes.setdefault(row["reason"], []).append(row["id"])
    for cause, ids in list(causes.items())[:MOST_IN_FULL]:
        yield from (f"ERROR  {listed(ids)}", INDENT + clip(cause, 400))
    wrong = [row for row in rows if row["fault"] != "error"]
    wrong.sort(key=lambda row: row["fault"] not in ("false pass", "wrong"))
    for row in wrong[:MOST_IN_FULL]:
        said = f"{row['judge']} ({row['fault']})"
        if isinstance(row["judge"], list):
            said = "{} with A shown first and {} with B first".format(*row["judge"])
        yield f"DIFFER {clip(row['id'])} (row {row['row']})  labelled {row['human']}, judged {said}"
        yield INDENT + clip(row["reason"], 200)
    if rest := [row["id"] for row in wrong[MOST_IN_FULL:]]:
        yield f"DIFFER {listed(rest)} (--json has them all)"
    if rows:
        yield ""


def _confusion(table: Json) -> Iterator[str]:
    yield "label \\ judge" + "".join(f"{verdict:>7}" for verdict in next(iter(table.values())))
    for label, counts in table.items():
        yield f"{label:13}" + "".join(f"{times:>7,}" for times in counts.values())


def _score_lines(found: Json) -> Iterator[str]:
    classes, best = found["classes"], found["best_threshold"]
    yield (
        f"False passes: {found['false_passes']} of {classes['fail']} labelled as failing. "
        f"False fails: {found['false_fails']} of {classes['pass']} labelled as passing."
    )
    if best == found["threshold"]:
        yield f"Best threshold: {best}, the one in use."
    elif best:
        there = found["thresholds"][str(best)]
        yield (
            f"Best threshold: {best} (agreement {_rate(there['agreement'])}, kappa "
            f"{there['kappa']:.2f} on these labels). Try --judge-threshold {best}."
        )


def _pair_lines(found: Json) -> Iterator[str]:
    straight, swapped = map(_rate, found["agreement_by_order"])
    yield f"By order: {straight} with A shown first, {swapped} with B first."
    yield f"Consistency: {_rate(found['consistency'])} of pairs get one verdict in both orders."
    if found["first_position"] is not None:
        yield f"First position: wins {_rate(found['first_position'])} of the time (50% is fair)."


def _length(length: Json, pairs: bool) -> str:
    judge, human = (
        _rate(value) if pairs or value is None else f"{value:+.2f}"
        for value in (length["judge"], length["human"])
    )
    what = "the longer output wins" if pairs else "rank correlation with length"
    finding = "the judge rewards" if length["favours_longer"] else "no sign that the judge rewards"
    return (
        f"Length: {finding} it more than the labels do ({what}: judge {judge}, labels {human}; "
        f"p = {length['p_value']:.2g})."
    )


def calibration_lines(found: Json) -> Iterator[str]:
    """What `calibrate` prints: the rows to read first, then the figures."""
    pairs = found["kind"] == "pairwise"
    yield from _disagreements(found["disagreements"])
    how = "each judged in both orders" if pairs else f"passing at {found['threshold']} of 5"
    size = count(found["n"], "pair" if pairs else "label")
    yield f"{found['judge']} against {size} in {found['labels']}, {how}"
    yield from (*_confusion(found["confusion"]), "")
    kappa = "none"
    if found["kappa"] is not None:
        low, high = found["kappa_interval"]
        kappa = f"{found['kappa']:.2f} (95% interval {low:.2f} to {high:.2f})"
    yield f"Agreement: {_rate(found['agreement'])}   Cohen's kappa: {kappa}"
    if found["errors"]:
        yield f"No verdict on {count(found['errors'], 'row')}: each one missing counts as wrong."
    yield from _pair_lines(found) if pairs else _score_lines(found)
    yield _length(found["length"], pairs)
    yield from found["cautions"]
