"""calibrations.json: the latest measurement of each judge, tracked so that reports can quote it."""

import json
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, to_builtins

from evalsheet.core.files import read_text, shown, write_text
from evalsheet.core.records import Json, Run
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.settings import Settings
from evalsheet.store.shapes import Count, Number, load, shaped

FILE, FORMAT = "calibrations.json", 1
_MOST_DRAWS = 10


class Rate(Struct):
    """The pass rate of one run's judged replies, by the judge and as labels correct it."""

    judged: Number
    corrected: Number
    interval: tuple[Number, Number]
    verdicts: Count
    is_whole: bool  # the judge gave one verdict on each reply of the run
    labels: Count
    random_sample: bool
    run: str  # see `judged_in`


class Draw(Struct):
    """How `calibrate --sample` drew its rows, which a later judge's verdicts no longer show."""

    replies: str  # a fingerprint of all that it drew from
    chances: dict[str, Annotated[float, Meta(gt=0, le=1)]]  # that each row had, by its fingerprint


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

    @property
    def is_weighted(self) -> bool:
        """Whether its figures are of the suite, and not of the labels alone."""
        return self.false_pass_rate is not None or self.false_fail_rate is not None


class _File(Struct, omit_defaults=True):
    calibrations: list[Calibration]
    draws: list[Draw] = []


def _read(folder: Path) -> _File:
    path = folder / FILE
    if not path.exists():
        return _File([])
    try:
        return shaped(load(read_text(path), FORMAT, shown(path)), _File)
    except ValueError:
        raise InputError(f"{shown(path)} is damaged. Restore it from git, or delete it.") from None


def _write(folder: Path, stored: _File) -> None:
    text = json.dumps({"format": FORMAT, **to_builtins(stored)}, indent=2, ensure_ascii=False)
    write_text(folder / FILE, text + "\n")


def read_calibrations(folder: Path) -> list[Calibration]:
    """The suite's stored calibrations. Raises InputError if the file is damaged."""
    return _read(folder).calibrations


def read_draws(folder: Path) -> list[Draw]:
    """The suite's latest samples, as they were drawn."""
    return _read(folder).draws


def save_draw(folder: Path, draw: Draw) -> None:
    """Adds a draw to those that are stored."""
    stored = _read(folder)
    draws = [*(each for each in stored.draws if each != draw), draw]
    _write(folder, _File(stored.calibrations, draws[-_MOST_DRAWS:]))


def save_calibration(folder: Path, figures: Json, rate: Rate | None = None) -> bool:
    """Stores a calibration, in place of that judge's earlier one of the same kind.

    One that says less erases nothing: an earlier rate stays, since it names its own run, and
    figures of the labels alone do not replace those of the suite. Gives whether it was stored.
    """
    fields: Json = {name: figures.get(name) for name in Calibration.__struct_fields__}
    fields["own_prompt"] = own_prompt(folder, figures["kind"])
    stored, new = _read(folder), Calibration(**fields)
    latest = {(entry.judge, entry.kind): entry for entry in stored.calibrations}
    old = latest.get((new.judge, new.kind))
    if old and old.is_weighted and not new.is_weighted:
        return False
    new.pass_rate = rate or (old.pass_rate if old else None)
    latest[new.judge, new.kind] = new
    _write(folder, _File([latest[key] for key in sorted(latest)], stored.draws))
    return True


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
