"""What people's labels say of the judge, in words that a reader of any report can repeat."""

from collections.abc import Iterator
from pathlib import Path

from evalsheet.core.records import Json, Run
from evalsheet.core.text import count, listed
from evalsheet.errors import InputError
from evalsheet.reports.figures import percent
from evalsheet.store.calibrations import (
    FILE,
    Rate,
    judged_in,
    own_prompt,
    read_calibrations,
    threshold_of,
)


def _about(share: float) -> str:
    return percent(100 * share)


def corrected_rate(rate: Rate, judge: str = "The judge") -> Iterator[str]:
    """The judge's pass rate beside the corrected one, a sentence at a time."""
    passed, (low, high) = _about(rate.judged), rate.interval
    if rate.is_whole:
        yield f"{judge} passed {passed} of the {count(rate.verdicts, 'reply', 'replies')}."
    else:
        yield f"{judge} gave {count(rate.verdicts, 'verdict')}, of which {passed} were passes."
    if low == high:
        yield f"People labelled them all, and passed {_about(rate.corrected)}."
    else:
        yield (
            f"Going by {count(rate.labels, 'label')}, people would pass about "
            f"{_about(rate.corrected)}: between {_about(low)} and {_about(high)} (95% interval)."
        )
    if not rate.is_whole:
        yield "That counts each judged check and no other, so it is not the suite's pass rate."
    if not rate.random_sample and low != high:
        yield "Those labels are no random sample, so the true rate may lie outside that interval."


def really_passing(folder: Path, run: Run) -> list[str]:
    """What the labels make of a run's pass rate. Empty if its judge was never weighed against them.

    The corrected rate holds only for the replies that were labelled. For any others, this gives
    the share of the judge's passes that people failed.
    """
    try:
        found = read_calibrations(folder) if run.summary["judge"] else []
    except InputError:
        return [f"There is no corrected pass rate, because {FILE} cannot be read."]
    for entry in found:
        if (entry.judge, entry.kind) != (run.summary["judge"], "rubric"):
            continue
        if entry.pass_rate and entry.pass_rate.run == judged_in(run):
            return list(corrected_rate(entry.pass_rate))
        if entry.false_pass_rate is not None and entry.threshold == threshold_of(run):
            share = _about(entry.false_pass_rate)
            return [f"When the judge was last calibrated, people failed {share} of what it passed."]
    return []


def reviewers_agreement(found: Json) -> str:
    """A sentence on how often people who marked the same replies agree."""
    replies = count(found["replies"], "reply", "replies")
    return (
        f"The reviewers ({listed(found['names'], 5)}) agree {_about(found['agreement'])} of the "
        f"time, on the {replies} that two of them marked. No judge can be expected to beat that."
    )


def calibration_note(folder: Path, judge: str, kind: str = "rubric") -> str:
    """A sentence on the judge's latest calibration of this `kind`, or else of the other."""
    try:
        found = [entry for entry in read_calibrations(folder) if entry.judge == judge]
        entry = max(found, key=lambda entry: entry.kind == kind, default=None)
        edited = entry and entry.own_prompt != own_prompt(folder, entry.kind)
    except InputError as error:
        return f"The calibration of the judge {judge} cannot be read: {error}"
    if entry is None:
        return (
            f"The judge {judge} has no calibration: it has not been checked against people's "
            "labels (see `evalsheet calibrate`)."
        )
    kappa = "no kappa, as the labels are all alike"
    if entry.kappa is not None and entry.kappa_interval:
        low, high = entry.kappa_interval
        kappa = f"kappa {entry.kappa:.2f}, 95% interval {low:.2f} to {high:.2f}"
    size = count(entry.n, "labelled pair" if entry.kind == "pairwise" else "label")
    where = " over the suite" if entry.is_weighted else ""
    remarks = [
        f" at threshold {entry.threshold}" if entry.threshold else "",
        f", with no verdict on {entry.errors:,}" if entry.errors else "",
        f"; its {kind} verdicts have not been checked" if entry.kind != kind else "",
        "; its prompt has been edited since" if edited else "",
    ]
    return (
        f"In its latest calibration, on {size} in {entry.labels}, the judge {judge} agreed "
        f"{round(100 * entry.agreement, 1):g}% of the time{where} ({kappa}){''.join(remarks)}."
    )
