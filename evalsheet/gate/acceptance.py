"""The next baseline with the reasons for its changes, and honouring those against a commit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from evalsheet.core.metrics import with_totals
from evalsheet.core.records import PART, Json, Outcome
from evalsheet.core.snapshots import ANSWER, Baseline, Branch, Entry, Snapshot, changed_grading
from evalsheet.core.stats import Counts
from evalsheet.core.text import digest, json_line, listed
from evalsheet.gate.costs import costs_to_store, rise_to_store, with_own_tokens
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import same_servers
from evalsheet.gate.pairing import classify, find_renames, follow_renames, with_ids
from evalsheet.store.baseline import entry_of, outcomes_json, rules_json, state_of

Acceptances = Mapping[str, Sequence[Json]]
# Among the parts of the setup.
_BROAD_DROP, _COST, _SERVER = "the suite's drop", "the cost", "the server"


def needs_no_reason(old: Entry | None, new: Entry | None) -> bool:
    """Whether a case is unchanged, fixed, or new and not failing."""
    change = classify(old, new)
    if change == "new":
        return new is not None and new.status != "fail"
    return change in ("skipped", "fixed", "still failing", "still passing")


def _setup(snapshot: Snapshot) -> dict[str, str]:
    return {"model": snapshot.model, **snapshot.grading}


def _with_reason(
    stored: Acceptances, changes: Mapping[str, tuple[object, object]], reason: str
) -> Acceptances:
    added = {
        name: [*stored.get(name, ()), {"old": old, "new": new, "reason": reason}]
        for name, (old, new) in changes.items()
    }
    return {**stored, **added}


def _facts(entry: Entry) -> object:
    """In an order of checks that moving a column does not change."""
    test, stored = entry.test, outcomes_json(entry).values()
    own = set(zip(test.checks, *stored, strict=True))
    return test.cells, test.typed, own, sorted(map(json_line, rules_json(entry)))


def _keeping_evidence(new: Entry, *earlier: Entry | None) -> Entry:
    """An earlier line stands while its test and outcome do, unless there are more runs now."""
    for old in earlier:
        if old and old.status == new.status and not new.test.edits_since(old.test):
            same_line = _facts(old) == _facts(new)
            record = old.record if same_line or old.status == "pass" else None
            if old.counts.runs >= new.counts.runs:
                new = (
                    replace(old, record=new.record)
                    if same_line
                    else replace(new, counts=old.counts)
                )
            new = replace(new, record=record or new.record)
    return new


def _next_entry(found: Decision, name: str, own: Entry | None, reason: str) -> Entry | None:
    """None if the case is gone."""
    old, new = found.baseline.entries.get(name), found.results.entries.get(name)
    if new is None:
        return None
    if name in found.unreliable:  # as a pass, it would block the next run that it fails
        fresh = found.samples[name]
        counts = Counts(new.counts.passes + fresh.passes, new.counts.runs + fresh.runs)
        outcomes = new.outcomes
        if new.status == "pass":  # which of its checks fails at times is not known
            outcomes = [Outcome(check, "skip", "") for check in new.test.checks]
        return replace(new, status="fail", counts=counts, outcomes=outcomes)
    if old and name in found.excused and (name in found.flaky or not reason):
        new = old
    if any(cell.id == name for cell in found.pairing.damage):  # it may be the answer's cell
        return new
    kept = _keeping_evidence(new, old, own)
    # A stored answer must get its stored verdict, or the gate would take the checks to be at fault.
    return replace(kept, answer=new.answer) if found.grading else kept


def accept(found: Decision, own: Baseline | None, only: Collection[str]) -> Baseline:
    """The next baseline, with the reason on each change that needs one.

    `own` is the file that it replaces, which under --against is not what `found` compared with.
    """
    results, baseline = found.results, found.baseline
    own = follow_renames(own, results) if own else Baseline({})
    reason, max_cost_growth = found.rules.reason.strip(), found.rules.max_cost_growth
    entries = dict(own.entries) if only else {}
    costs = own.costs if only else costs_to_store(own, results, max_cost_growth)
    cases: dict[str, tuple[object, object]] = {}
    for name in only or {*baseline.entries, *results.entries}:
        old = baseline.entries.get(name)
        entries.pop(name, None)
        if new := _next_entry(found, name, own.entries.get(name), reason):
            entries[name] = with_own_tokens(name, new, own, costs, results)
        if reason and baseline.grading and not needs_no_reason(old, new):
            cases[name] = state_of(old), state_of(new)
    # Results that were made elsewhere do not say where.
    servers = results.servers or (own.servers if own.model == results.model else {})
    parts: dict[str, tuple[object, object]] = {}
    if reason and baseline.grading and not only:
        before, after = _setup(baseline), _setup(results)
        parts = {
            part: (before.get(part, ""), after.get(part, ""))
            for part in changed_grading(before, after)
        }
        broad = found.evidence.below_control or found.evidence.below_record
        if broad and not (baseline.branch and baseline.branch.subject == results.subject):
            parts[_BROAD_DROP] = "", results.subject
        if baseline.servers and not same_servers(servers, baseline) and servers:
            parts[_SERVER] = digest(baseline.servers)[:8], digest(servers)[:8]
        if found.cost_change and found.cost_change.is_over(max_cost_growth):
            parts[_COST] = rise_to_store(found.cost_change)
    kept = own if only else results
    return Baseline(
        entries,
        kept.model,
        kept.replayed,
        kept.judge_replayed,
        kept.grading,
        metrics=with_totals(entries.values(), kept.metrics),
        version=kept.version,
        served=own.served if only or not results.served else results.served,
        costs=costs,
        servers=own.servers if only else servers,
        accepted=_with_reason(baseline.accepted, cases, reason),
        accepted_setup=_with_reason(baseline.accepted_setup, parts, reason),
    )


def _made_on_branch(branch: Sequence[Json], base: Sequence[Json]) -> Iterator[Json]:
    """A reason covers one change, so one that the base already has is left out."""
    inherited = list(base)
    for acceptance in branch:
        if acceptance in inherited:
            inherited.remove(acceptance)
        elif acceptance["reason"].strip():
            yield acceptance


def _before_acceptances(branch: Baseline) -> Iterator[dict[str, Entry]]:
    """The branch's cases, then as they were one acceptance earlier, and so on."""
    yield (entries := dict(branch.entries))
    for back in range(1, max(map(len, branch.accepted.values()), default=0) + 1):
        for name, stored in branch.accepted.items():
            if len(stored) >= back and stored[-back]["old"]:
                entries[name] = entry_of(stored[-back]["old"])
        yield entries


def _starts_from(entry: Entry | None, old: Entry | None) -> bool:
    """A row that never reached the baseline may have been accepted as a new case."""
    return needs_no_reason(entry, old) or bool(entry and entry.status == "pending" and not old)


def honour(base: Baseline, branch: Baseline | None) -> Baseline:
    """`base`, moved on by each acceptance of the branch that starts from where `base` stands."""
    if branch is None:
        return replace(base, cautions=["This branch has no baseline.json. Restore it from git."])
    for cases in _before_acceptances(branch) if base.entries.keys() - branch.entries else ():
        base = with_ids(base, find_renames(base.entries, cases))
    entries, setup, honoured, subject = dict(base.entries), _setup(base), [], ""
    # A baseline with no costs may get them from a branch that asks the same.
    asks_the_same = base.model == branch.model and base.version in (None, branch.version)
    costs = base.costs or (branch.costs if asks_the_same else None)
    for name, stored in branch.accepted.items():
        if name not in base.entries and name not in branch.entries:  # as after a merged rename
            continue
        for acceptance in _made_on_branch(stored, base.accepted.get(name, ())):
            old, new = (acceptance[side] and entry_of(acceptance[side]) for side in ("old", "new"))
            if _starts_from(entries.get(name), old):
                honoured.append((name, acceptance["reason"]))
                latest = branch.entries.get(name)  # the same state, with its answer and counts
                entries.pop(name, None)
                if new:
                    entries[name] = latest if latest and state_of(latest) == state_of(new) else new
    rises, servers = [], base.servers
    for part, stored in branch.accepted_setup.items():
        for acceptance in _made_on_branch(stored, base.accepted_setup.get(part, ())):
            if part == _BROAD_DROP:
                subject = acceptance["new"]
            elif part == _COST:
                rises.append(acceptance)
            elif part == _SERVER:
                servers = branch.servers
            elif setup.get(part, "" if part == ANSWER else None) == acceptance["old"]:
                setup[part] = acceptance["new"]
            else:
                continue
            honoured.append((part, acceptance["reason"]))
    for name in entries.keys() & branch.entries if subject else ():  # accepting renewed the records
        if state_of(line := branch.entries[name]) == state_of(entries[name]) and line.record:
            entries[name] = replace(entries[name], record=line.record)
    for name in entries.keys() & branch.entries if costs is branch.costs and costs else ():
        line = branch.entries[name]
        entries[name] = replace(entries[name], tokens=line.tokens, costs_id=line.costs_id)
    unexplained = [
        name
        for name, old in entries.items()
        if old.status != "pending"
        and not needs_no_reason(old, branch.entries.get(name))
        and classify(old, branch.entries.get(name)) != "gap"
    ]
    # Rules are compared with that commit's sheet, which its baseline may lag behind.
    unexplained += (p for p in changed_grading(setup, branch.grading) if not p.startswith(PART))
    caution = f"This branch's baseline.json differs with no accepted reason: {listed(unexplained)}."
    return replace(
        base,
        entries=entries,
        served=base.served if setup["model"] == base.model else branch.served,
        model=setup.pop("model"),
        grading=setup,
        servers=servers,
        costs=costs,
        accepted={**base.accepted, **branch.accepted},
        accepted_setup={**base.accepted_setup, **branch.accepted_setup},
        cautions=[caution] if unexplained else [],
        branch=Branch(branch, base, list(dict.fromkeys(honoured)), subject, rises),
    )
