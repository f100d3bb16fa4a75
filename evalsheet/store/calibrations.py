"""calibrations.json: the latest measurement of each judge, tracked so that reports can quote it."""

import json
from pathlib import Path

from evalsheet.core.files import read_text, require_format, shown, write_text
from evalsheet.core.records import Json
from evalsheet.core.text import count, digest
from evalsheet.errors import InputError

FILE, FORMAT = "calibrations.json", 1
_NUMBER = (int, float)
_FIELDS: dict[str, type | tuple[type, ...]] = {
    "judge": str,
    "kind": str,  # rubric or pairwise, as the judge's prompts are named
    "labels": str,
    "n": int,
    "errors": int,
    "agreement": _NUMBER,
    "kappa": (*_NUMBER, type(None)),
    "kappa_interval": (list, type(None)),
    "threshold": (int, type(None)),
    "own_prompt": str,
}


def _own_prompt(folder: Path, kind: str) -> str:
    path = folder / "prompts" / f"judge_{kind}.txt"
    return digest(read_text(path).rstrip("\n")) if path.exists() else ""


def _is_whole(entry: Json) -> bool:
    return all(isinstance(entry[name], kind) for name, kind in _FIELDS.items()) and (
        entry["kappa"] is None
        or [isinstance(bound, _NUMBER) for bound in entry["kappa_interval"]] == [True, True]
    )


def read_calibrations(folder: Path) -> list[Json]:
    path = folder / FILE
    if not path.exists():
        return []
    try:
        stored = json.loads(read_text(path))
        require_format(stored.get("format"), FORMAT, shown(path))
        if not all(map(_is_whole, stored["calibrations"])):
            raise ValueError
        return list(stored["calibrations"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{shown(path)} is damaged. Restore it from git, or delete it.") from None


def save_calibration(folder: Path, figures: Json) -> None:
    """Takes the place of that judge's earlier one of the same kind."""
    entry = {name: figures.get(name) for name in _FIELDS}
    entry["own_prompt"] = _own_prompt(folder, figures["kind"])
    latest = {(e["judge"], e["kind"]): e for e in [*read_calibrations(folder), entry]}
    stored = {"format": FORMAT, "calibrations": [latest[key] for key in sorted(latest)]}
    write_text(folder / FILE, json.dumps(stored, indent=2, ensure_ascii=False) + "\n")


def calibration_note(folder: Path, judge: str, kind: str = "rubric") -> str:
    """One sentence for a report. It quotes the other `kind` only if there is none of this one."""
    try:
        found = [entry for entry in read_calibrations(folder) if entry["judge"] == judge]
        entry = max(found, key=lambda entry: entry["kind"] == kind, default=None)
        edited = entry and entry["own_prompt"] != _own_prompt(folder, entry["kind"])
    except InputError as error:
        return f"The calibration of the judge {judge} cannot be read: {error}"
    if entry is None:
        return (
            f"The judge {judge} has no calibration: it has not been checked against people's "
            "labels (see `evalsheet calibrate`)."
        )
    kappa = "no kappa, as the labels are all alike"
    if entry["kappa"] is not None:
        low, high = entry["kappa_interval"]
        kappa = f"kappa {entry['kappa']:.2f}, 95% interval {low:.2f} to {high:.2f}"
    size = count(entry["n"], "labelled pair" if entry["kind"] == "pairwise" else "label")
    remarks = [
        f" at threshold {entry['threshold']}" if entry["threshold"] else "",
        f", with no verdict on {entry['errors']:,}" if entry["errors"] else "",
        f"; its {kind} verdicts have not been checked" if entry["kind"] != kind else "",
        "; its prompt has been edited since" if edited else "",
    ]
    return (
        f"In its latest calibration, on {size} in {entry['labels']}, the judge {judge} agreed "
        f"{round(100 * entry['agreement'], 1):g}% of the time ({kappa}){''.join(remarks)}."
    )
