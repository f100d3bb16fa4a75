"""calibrations.json: the latest measurement of each judge, tracked so that reports can quote it."""

import json
from pathlib import Path

from msgspec import Struct, structs

from evalsheet.core.files import read_text, shown, write_text
from evalsheet.core.records import Json
from evalsheet.core.text import count, digest
from evalsheet.errors import InputError
from evalsheet.store.shapes import Number, load, shaped

FILE, FORMAT = "calibrations.json", 1


class Calibration(Struct):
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


def save_calibration(folder: Path, figures: Json) -> None:
    """Stores a calibration, in place of that judge's earlier one of the same kind."""
    fields: Json = {name: figures.get(name) for name in Calibration.__struct_fields__}
    fields["own_prompt"] = _own_prompt(folder, figures["kind"])
    new = Calibration(**fields)
    latest = {(e.judge, e.kind): structs.asdict(e) for e in [*read_calibrations(folder), new]}
    stored = {"format": FORMAT, "calibrations": [latest[key] for key in sorted(latest)]}
    write_text(folder / FILE, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")


def calibration_note(folder: Path, judge: str, kind: str = "rubric") -> str:
    """A sentence on the judge's latest calibration of this `kind`, or else of the other."""
    try:
        found = [entry for entry in read_calibrations(folder) if entry.judge == judge]
        entry = max(found, key=lambda entry: entry.kind == kind, default=None)
        edited = entry and entry.own_prompt != _own_prompt(folder, entry.kind)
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
    remarks = [
        f" at threshold {entry.threshold}" if entry.threshold else "",
        f", with no verdict on {entry.errors:,}" if entry.errors else "",
        f"; its {kind} verdicts have not been checked" if entry.kind != kind else "",
        "; its prompt has been edited since" if edited else "",
    ]
    return (
        f"In its latest calibration, on {size} in {entry.labels}, the judge {judge} agreed "
        f"{round(100 * entry.agreement, 1):g}% of the time ({kappa}){''.join(remarks)}."
    )


def _own_prompt(folder: Path, kind: str) -> str:
    path = folder / "prompts" / f"judge_{kind}.txt"
    return digest(read_text(path).rstrip("\n")) if path.exists() else ""
