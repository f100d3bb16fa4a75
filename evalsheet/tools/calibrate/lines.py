"""What `calibrate` prints."""

import shlex
from collections.abc import Iterator, Sequence

from evalsheet.core import hints
from evalsheet.core.records import Json
from evalsheet.core.text import clip, count, listed
from evalsheet.reports.calibration import corrected_rate, reviewers_agreement
from evalsheet.reports.figures import spend_line
from evalsheet.reports.terminal import INDENT, MOST_IN_FULL
from evalsheet.store.calibrations import Rate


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
    if "false_pass_rate" not in found:
        yield (
            f"False passes: {found['false_passes']} of {classes['fail']} labelled as failing. "
            f"False fails: {found['false_fails']} of {classes['pass']} labelled as passing."
        )
    else:
        yield (
            f"In the suite, people fail {_rate(found['false_pass_rate'])} of what the judge "
            f"passes, and pass {_rate(found['false_fail_rate'])} of what it fails."
        )
    if best == found["threshold"]:
        yield f"Best threshold: {best}, the one in use."
    elif best:
        there = found["thresholds"][str(best)]
        yield (
            f"Best threshold: {best}, by kappa ({there['kappa']:.2f} on these labels, with "
            f"agreement {_rate(there['agreement'])}). Try --judge-threshold {best}."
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


def calibration_lines(found: Json, rate: Rate | None, path: str) -> Iterator[str]:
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
    weighted = ""
    if "false_pass_rate" in found:
        chosen = " from labels that are no random sample" * (not found.get("random_sample", True))
        weighted = f"   (weighted to the suite{chosen})"
    yield f"Agreement: {_rate(found['agreement'])}   Cohen's kappa: {kappa}{weighted}"
    if "reviewers" in found:
        yield reviewers_agreement(found["reviewers"])
    if found["errors"]:
        yield f"No verdict on {count(found['errors'], 'row')}: each one missing counts as wrong."
    yield from _pair_lines(found) if pairs else _score_lines(found)
    yield _length(found["length"], pairs)
    yield from found["cautions"]
    if rate:
        yield from ("", *corrected_rate(rate, "The last run's judge"))
        if more := found["labels_to_halve"]:
            sample = hints.command("calibrate", shlex.quote(path), f"--sample {more}")
            yield f"About {count(more, 'more label')} would halve that interval: {sample}"
        yield ""
