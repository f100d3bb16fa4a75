"""The last results, and the settings under which they are gated."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalsheet.core import hints
from evalsheet.core.records import Json, Run
from evalsheet.errors import InputError
from evalsheet.gate.freshness import stale
from evalsheet.gate.reference import Reference, open_reference
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.store.journal import Journal
from evalsheet.store.results import read_run
from evalsheet.store.samples import LastGate


@dataclass
class LastRun:
    """The stored results of a suite, with all that the gate needs to judge them."""

    folder: Path
    keys: Json
    flags: Mapping[str, object]
    settings: Settings
    reference: Reference | None  # of --against
    run: Run
    run_flags: Json | None  # None if the results were not made in this checkout
    journal: Journal
    gated: LastGate
    may_call: bool
    spend: Json = field(default_factory=dict)  # of asking again
    notes: list[str] = field(default_factory=list)  # what could not be checked for staleness


def open_last_run(folder: Path, flags: Mapping[str, object], *, reporting: bool = False) -> LastRun:
    """Reads the last results, and the rules that apply.

    A report or an update takes up the samples of an earlier gate without being told to.
    """
    keys = read_keys(folder := folder.resolve())
    settings, reference = merge(keys, flags), None
    if not settings.update and (settings.reason or settings.only):
        raise InputError(f"--{'reason' if settings.reason else 'only'} goes with --update.")
    if settings.against:
        reference = open_reference(folder, settings.against, settings.tests)
    journal = Journal(folder, settings.out)
    if journal.unfinished:
        raise stale("a later run started and did not finish")
    run = read_run(folder / settings.out)
    run_flags, gated = journal.flags_of(run), LastGate(journal.last_gate, run)
    hints.remember(folder, {**run.summary["settings"], **(run_flags or {}), **flags})
    rules = reference.gate_keys(keys) if reference else keys
    asked = {"confirm": True} if "control" in flags else {}
    settings = merge(rules, {**asked, **flags})
    # Asking again is the gate's business, so only a flag lets a report pay for it.
    may_call = settings.confirm and (not reporting or "confirm" in {**asked, **flags})
    if gated.flags is not None and (reporting or settings.update):
        settings = merge(rules, {**gated.flags, **asked, **flags})
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    if run_flags is None and in_ci and not settings.committed:
        raise InputError(
            "These results were not made in this checkout, and CI is set. Run the suite first, "
            "or pass --committed to gate the committed results."
        )
    return LastRun(
        folder, keys, flags, settings, reference, run, run_flags, journal, gated, may_call
    )
