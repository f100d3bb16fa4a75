"""A case whose id changed keeps its history."""

from collections.abc import Mapping
from dataclasses import replace

from evalsheet.snapshots import Entry, Snapshot, Test
from evalsheet.suite.inputs import damage_since


def _question(test: Test) -> object:
    return test.input, tuple(sorted(test.checks))


def find_renames(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> dict[str, str]:
    """For each new id with the input and checks of one that is gone, that old id."""
    gone: dict[object, list[str]] = {}
    for name in sorted(old.keys() - new.keys()):
        gone.setdefault(_question(old[name].test), []).append(name)
    added = sorted(new.keys() - old.keys()) if gone else []
    found: dict[str, str] = {}
    for exactly in (True, False):  # rows that share an input may differ in another cell
        for name in added:
            test = new[name].test
            alike = [] if name in found else gone.get(_question(test), [])
            fitting = (n for n in alike if not (exactly and test.edits_since(old[n].test)))
            if (was := next(fitting, None)) is not None:
                alike.remove(was)
                found[name] = was
    return found


def with_ids(baseline: Snapshot, renames: Mapping[str, str]) -> Snapshot:
    if not renames:
        return baseline
    now = {was: name for name, was in renames.items()}
    stored_as = {now.get(name, name): was for name, was in baseline.renamed.items()}
    accepted = {n: list(each) for n, each in baseline.accepted.items() if n not in now}
    for name, was in renames.items():
        if was in baseline.accepted:
            accepted[name] = [*accepted.get(name, ()), *baseline.accepted[was]]
    costs = baseline.costs
    return replace(
        baseline,
        entries={now.get(name, name): entry for name, entry in baseline.entries.items()},
        costs=costs and replace(costs, tokens={now.get(n, n): t for n, t in costs.tokens.items()}),
        accepted=accepted,
        renamed={name: was for name, was in {**renames, **stored_as}.items() if name != was},
        original=baseline.original and with_ids(baseline.original, renames),
    )


def follow_renames(baseline: Snapshot, results: Snapshot) -> Snapshot:
    """The baseline under the results' ids. An id that a spreadsheet rewrote is no rename."""
    renames = find_renames(baseline.entries, results.entries)
    for damage in damage_since(baseline, results.cases) if renames else ():
        if damage.column == "id":
            renames = {n: was for n, was in renames.items() if n != damage.id and was != damage.old}
    return with_ids(baseline, renames)
