"""calibrations.json: the latest measurement of each judge, tracked so that reports can quote it."""

import json
from pathlib import Path

from msgspec import Struct, to_builtins

from evalsheet.core.files import read_text, shown, write_text
from evalsheet.core.records import Json, Run
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.settings import Settings
from evalsheet.store.shapes import Count, Number, load, shaped

FILE, FORMAT = "calibrations.json", 1


class Rate(Struct):
    """The pass rate of one run's judged replies, by the judge and as labels correct it."""

    judged: Number
    corrected: Number
    interval: tuple[Number, Number]
    replies: Count
    labels: Count
    random_sample: bool
    run: str  # see `judged_in`


class Calibration(Struct, omit_defaults=True):
    """How well one judge agreed with one sheet of labels."""

    judge: str
    kind: str  # rubric or pairwise, as the judge's prompts are named
    labels: str
    n: int
    errors: int
    agreement: Number
    kappa: Number | None
    kappa_interval: tuple[Number, Number] | None
    threshold: int | None
    own_prompt: str  # a fingerprint of the suite's prompt for the judge, if it has one
    # With these, the figures above are weighted to the suite.
    false_pass_rate: Number | None = None
    false_fail_rate: Number | None = None
    pass_rate: Rate | None = None

    def __post_init__(self) -> None:
        if self.kappa is not None and self.kappa_interval is None:
            raise ValueError("kappa has no interval")


def read_calibrations(folder: Path) -> list[Calibration]:
    """The suite's stored calibrations. Raises InputError if the file is damaged."""
    path = folder / FILE
    if not path.exists():
        return []
    try:
        stored = load(read_text(path), FORMAT, shown(path))
        return shaped(stored.get("calibrations"), list[Calibration])
    except ValueError:
        raise InputError(f"{shown(path)} is damaged. Restore it from git, or delete it.") from None


def save_calibration(folder: Path, figures: Json, run: Run | None = None) -> None:
    """Stores a calibration, in place of that judge's earlier one of the same kind.

    `run` is the one whose replies were labelled, if the figures have a pass rate.
    """
    fields: Json = {name: figures.get(name) for name in Calibration.__struct_fields__}
    fields["own_prompt"] = own_prompt(folder, figures["kind"])
    fields["pass_rate"] = rate_in(figures, run)
    new = Calibration(**fields)
    latest = {(e.judge, e.kind): to_builtins(e) for e in [*read_calibrations(folder), new]}
    stored = {"format": FORMAT, "calibrations": [latest[key] for key in sorted(latest)]}
    write_text(folder / FILE, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")


def rate_in(figures: Json, run: Run | None = None) -> Rate | None:
    """The corrected rate among the figures of `calibrate --json`, if they have one."""
    rate = figures.get("pass_rate")
    if not rate or rate["corrected"] is None:
        return None
    counts = figures["judged_replies"], figures["labelled"], figures["random_sample"]
    shares = rate["judged"], rate["corrected"], tuple(rate["interval"])
    return Rate(*shares, *counts, judged_in(run) if run else "")


def threshold_of(run: Run) -> int:
    """The lowest of the judge's scores that passed in this run."""
    return int(run.summary["settings"].get("judge_threshold", Settings.judge_threshold))


def judged_in(run: Run) -> str:
    """A fingerprint of a run's judge, and of the cases that it graded with their replies.

    It is made from the tracked results alone, so that every checkout finds the same.
    """
    graded = [
        [
            [r.input, r.actual, r.judge_score, r.passes, r.runs, r.assertion_type, r.expected],
            sorted([o.check.kind, o.check.expected] for o in run.outcomes.get(r.id, ())),
        ]
        for r in run.results
        if r.judge_score is not None
    ]
    return digest([run.summary["judge"], threshold_of(run), sorted(map(digest, graded))])


def own_prompt(folder: Path, kind: str) -> str:
    """A fingerprint of the suite's own prompt for the judge, or blank if it has none."""
    path = folder / "prompts" / f"judge_{kind}.txt"
    return digest(read_text(path).rstrip("\n")) if path.exists() else ""
