"""`--update`: which results may be accepted, and the records that are stored with them."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from evalsheet.core import hints
from evalsheet.core.snapshots import Baseline, Entry
from evalsheet.core.text import count, listed
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate import record
from evalsheet.gate.acceptance import accept, needs_no_reason
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import draws_for_records, is_application, is_live, make_records
from evalsheet.gate.last_run import LastRun
from evalsheet.gate.sampling import NotAsked, Sampler
from evalsheet.runs.choosing import named_by
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.baseline import read_baseline, write_baseline

log = logging.getLogger("evalsheet")


def chosen_cases(last: LastRun, decision: Decision) -> list[str]:
    """The ids that --only names, by id or by category."""
    categories = {case.id: case.category for case in decision.results.cases}
    only = named_by(last.settings.only, {*decision.pairing.changes, *categories.values()})
    return [name for name in decision.pairing.changes if {name, categories.get(name)} & only]


def _blocks(found: Decision, only: Sequence[str], allow_new_failures: bool) -> list[str]:
    if not only:
        return found.blocks
    before, after = found.baseline.entries, found.results.entries
    allowed = {*found.excused, *(found.gaps if allow_new_failures else ())}
    lost = [
        name
        for name in only
        if name in found.confirmed
        or not (needs_no_reason(before.get(name), after.get(name)) or name in allowed)
    ]
    return [f"{listed(lost)} changed for the worse"] if lost else []


def _to_record(
    found: Decision, accepted: Baseline, only: Sequence[str], *, renew: bool
) -> list[str]:
    """The cases that need a record. With `renew`, that includes those that have one."""
    # An API has a record only to accept a drop below its repeats, or one with no old version.
    is_wanted = is_application(found.results) or (renew and found.evidence.below_record)
    if not (is_live(found.results) and is_wanted):
        return []

    def needs_one(name: str, line: Entry) -> bool:
        # A poor record may date from before a fix, or from an outage.
        may_be_better = record.is_poor(line.record) and name not in found.excused
        is_due = renew or may_be_better or not record.record_of(line)
        return is_due and record.has_something_to_lose(line)

    lines = accepted.entries
    return [name for name in only or lines if name in lines and needs_one(name, lines[name])]


def _with_records(last: LastRun, found: Decision, accepted: Baseline, names: list[str]) -> Baseline:
    with ExitStack() as held:
        sampler = Sampler(last, found.pairing, held)
        if calls := len(sampler.missing(draws_for_records(names))):
            log.warning(
                f"Asking {count(len(names), 'case')} {record.RUNS} more times, to record how "
                f"steady each is: {count(calls, 'call')}. --no-confirm skips this."
            )
        try:
            records = make_records(names, accepted, sampler)
        except (NotAsked, InputError) as why:
            log.warning(f"No record was made, so any drop will block. {why}")
            return accepted
        except NoVerdict as why:
            raise NoVerdict(
                f"{why}\nThe baseline was not updated. The same command goes on from there, or "
                "add --no-confirm to make no record."
            ) from None
    if poor := [name for name, each in records.items() if record.is_poor(each)]:
        log.warning(
            f"Barely protected, because they failed most of those runs: {listed(poor)}. "
            "Each is asked again by the next update in which it passes."
        )
    lines = {name: replace(accepted.entries[name], record=each) for name, each in records.items()}
    return replace(accepted, entries={**accepted.entries, **lines})


def update_baseline(last: LastRun, found: Decision, only: list[str]) -> Baseline:
    """Writes the next baseline.

    Raises InputError if what is accepted would block, and there is no reason.
    """
    own, rules, reason = read_baseline(last.folder), last.settings, last.settings.reason.strip()
    if only and own is None:
        raise InputError(f"--only changes some lines of {BASELINE}, and there is none yet.")
    blocks = _blocks(found, only, rules.allow_new_failures)
    # Under --against a real baseline may have had every case removed, but it still has a grading.
    if blocks and found.baseline.grading and not reason:
        raise InputError(
            *(f"The gate would block: {block}." for block in blocks),
            'To accept that, say why: --update --reason "…"',
        )
    accepted = accept(found, own, only)
    if not any(entry.is_graded for entry in accepted.entries.values()):
        fix = "Update without --only" if only else f"Give some a check: {hints.command('review')}"
        raise InputError(f"That would leave the baseline with no case that is graded. {fix}.")
    # A drop that a branch saw may not show in this one run, so a reason with nothing else to
    # accept is taken to be about the records.
    broad = not only and (found.evidence.below_record or found.evidence.below_control)
    names = _to_record(found, accepted, only, renew=bool(reason) and (broad or not blocks))
    if names and rules.confirm and not found.results.altered:
        accepted = _with_records(last, found, accepted, names)
    write_baseline(last.folder, accepted)
    return accepted
