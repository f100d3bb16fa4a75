"""The cases that --only, --failed and --limit choose."""

import logging
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.records import Case
from evalsheet.core.text import digest, listed, nfc, quoted, suggest
from evalsheet.errors import InputError, Problems
from evalsheet.settings import Settings
from evalsheet.store.journal import Journal
from evalsheet.store.results import RESULTS, read_run

log = logging.getLogger("evalsheet")


def named_by(only: Iterable[str], known: Collection[str]) -> set[str]:
    """The `known` ids and categories that --only names. One that exists is never read as a glob."""
    found: set[str] = set()
    problems, known = Problems(), {*known} - {""}  # an unset variable must not name a category
    for name in sorted({nfc(typed.strip()) for typed in only}):
        matches = [name] if name in known else [each for each in known if fnmatchcase(each, name)]
        if not matches:
            verb = "matches" if "*" in name or "?" in name else "is"
            problems.append(
                f"--only: {quoted(name)} {verb} no id or category.{suggest(name, known)}"
            )
        found.update(matches)
    problems.raise_if_any()
    return found


def last_failures(folder: Path, outs: Iterable[str]) -> list[str]:
    """The ids that failed or erred in the latest run that wrote one of these results folders."""
    written = [out for out in outs if (folder / out / RESULTS).is_file()]
    if not written:
        raise InputError(f"--failed needs an earlier run. Run `{hints.command('run')}` first.")
    latest = folder / max(written, key=lambda out: Journal(folder, out).written_at)
    run = read_run(latest)
    failed = [result.id for result in run.results if result.status in ("fail", "error")]
    if run.summary["partial"] and not failed:
        log.warning(f"The last run, in {shown(latest)}, was partial. Other cases may still fail.")
    return failed


def _still_there(failed: Sequence[str], cases: Sequence[Case]) -> set[str]:
    ids = {case.id for case in cases}
    if gone := [name for name in failed if name not in ids]:
        lack = f"--failed: {listed(gone)} failed in the last run, and this sheet has no such id."
        if len(gone) == len(failed):
            raise InputError(f"{lack} Name that run's sheet with --tests, or drop --failed.")
        log.warning(lack)
    return ids.intersection(failed)


def choose(
    cases: Sequence[Case], settings: Settings, failed: Sequence[str] | None
) -> Sequence[Case]:
    """The cases that pass every filter, in the sheet's order, each with its earlier turns."""
    chosen = cases
    if settings.only:
        names = named_by(settings.only, {name for c in cases for name in (c.id, c.category)})
        chosen = [case for case in chosen if case.id in names or case.category in names]
    if failed is not None:
        ids = _still_there(failed, cases)
        chosen = [case for case in chosen if case.id in ids]
    if settings.limit and (asked := [case for case in chosen if not case.skip]):
        # By id, so that a larger N, or a sorted sheet, keeps the replies that were paid for.
        chosen = sorted(asked, key=lambda case: digest(case.id))[: settings.limit]
    if chosen is cases:
        return cases
    rows = {turn.row for case in chosen for turn in case.turns}
    return [case for case in cases if case.row in rows]
