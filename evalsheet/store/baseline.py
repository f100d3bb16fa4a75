"""baseline.json: the accepted results, one line a case, laid out so that git can merge it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from evalsheet.core import hints
from evalsheet.core.files import read_text, write_text
from evalsheet.core.metrics import metrics_of
from evalsheet.core.records import NOT_GRADED, Check, Costs, Json, Metric, Outcome, Rule, Status
from evalsheet.core.snapshots import Baseline, Entry, Test, Version, rules_in
from evalsheet.core.stats import Counts
from evalsheet.core.text import json_line
from evalsheet.errors import InputError
from evalsheet.store.results import plain_number
from evalsheet.store.shapes import Amount, Count, Number, load, shaped

# Older formats only lack keys, and are read as they are. Format 2 has no servers or records, and
# format 1 no version, served, costs, outcomes, values, labels or rules either.
FORMAT = 3
FILE = "baseline.json"
_ALWAYS = ("assertions.py", "extract")  # a part of the grading that is absent is never compared
_SOME_RULE = Rule("", "")  # a line holds the check of a rule, and not which rule it was

_Check = Annotated[list[str], Meta(min_length=2, max_length=3)]  # type, expected and any field
_Tokens = Annotated[list[Amount], Meta(min_length=2, max_length=3)]  # in, out and any tier


# The shape of the file


class _RuleOutcome(Struct):
    check: _Check
    status: Status
    value: float | None = None


class _Record(Struct):
    passes: Count
    runs: Annotated[int, Meta(gt=0)]


class _State(Struct):
    """A case's test and outcome, in its own line or on either side of an acceptance."""

    status: Status | Literal["pending"]
    input: str
    checks: list[_Check]
    points: Amount = 1
    critical: bool = False
    cells: dict[str, str] = field(default_factory=dict)
    typed: bool = False
    outcomes: list[Status] | None = None
    values: list[Number | None] | None = None
    labels: list[str | None] | None = None
    wrong_keys: list[tuple[str, ...] | None] | None = None
    rules: list[_RuleOutcome] = field(default_factory=list)
    answer: str = ""
    passes: Count | None = None
    runs: Count | None = None
    record: _Record | None = None
    tokens: _Tokens | None = None
    costs_id: str = ""

    def __post_init__(self) -> None:
        passes, runs = self.counts()
        if passes > runs or (self.record and self.record.passes > self.record.runs):
            raise ValueError("it has more passes than runs")
        if self.status in ("pass", "fail") and not runs:
            raise ValueError("a graded case has no runs")
        if self.status == "pass" and 2 * passes <= runs:
            raise ValueError("a case that passed has too few passes")
        for each in (self.outcomes, self.values, self.labels, self.wrong_keys):
            if each is not None and len(each) != len(self.checks):
                raise ValueError("its outcomes, values, labels or keys are not one for each check")

    def counts(self) -> Counts:
        """Its passes and runs, which are stored only if there were several runs."""
        return Counts(
            int(self.status == "pass") if self.passes is None else self.passes,
            int(self.status in ("pass", "fail")) if self.runs is None else self.runs,
        )


class _CaseAcceptance(Struct):
    reason: str
    old: _State | None
    new: _State | None


class _SetupAcceptance(Struct):
    reason: str
    old: str
    new: str


class _Line(Struct):
    """What every line has. Unless its case was removed, it is a `_State` too."""

    id: str
    status: Status | Literal["removed"]
    accepted: list[_CaseAcceptance] = field(default_factory=list)


class _Version(Struct):
    model: str
    prompt: str | Json = ""
    system: str | Json = ""
    tools: list[Json] = field(default_factory=list)
    settings: Json = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)


class _Costs(Struct):
    id: str
    model: str
    price: Annotated[list[Amount], Meta(min_length=2, max_length=2)]
    tokens: dict[str, _Tokens]


class _File(Struct):
    model: str
    replayed: bool
    judge_replayed: bool
    grading: dict[str, str]
    metrics: dict[str, Metric]
    accepted: dict[str, list[_SetupAcceptance]]
    cases: list[Json]  # checked one by one, so that a message can name the case
    version: _Version | None = None
    served: list[str] = field(default_factory=list)
    servers: dict[str, str] = field(default_factory=dict)
    costs: _Costs | None = None

    def __post_init__(self) -> None:
        for part in _ALWAYS:
            if part not in self.grading:
                raise ValueError(f"{part!r} is missing")


# Reading


def read_baseline(folder: Path) -> Baseline | None:
    """The suite's baseline, or None if it has none."""
    return parse_baseline(read_text(folder / FILE)) if (folder / FILE).exists() else None


def parse_baseline(text: str, place: str = FILE) -> Baseline:
    """The baseline in a file's text. Raises InputError, naming `place`, if it is damaged."""
    where = ""
    try:
        data = load(text, FORMAT, place)
        file = shaped(data, _File)
        rules = rules_in(file.grading)
        entries: dict[str, Entry] = {}
        accepted: dict[str, list[Json]] = {}
        for stored in file.cases:
            where = f" at case {stored['id']}" if "id" in stored else ""
            line = shaped(stored, _Line)
            if line.id in entries or line.id in accepted:
                raise ValueError("it appears twice")
            if line.accepted:
                accepted[line.id] = stored["accepted"]
            if line.status != "removed":
                entries[line.id] = entry_of(stored, rules)
        where = ""
        if all(entry.status in NOT_GRADED for entry in entries.values()):
            raise ValueError("it has no graded case")
    except ValueError as error:
        if "\n<<<<<<< " in text:
            raise InputError(
                f"{place} holds an unresolved merge conflict. "
                f"Settle it with `{hints.command('resolve')}`."
            ) from None
        raise InputError(
            f"{place} is damaged{where}: {error}. Restore it from git, then accept your results "
            f"with `{hints.command('regress', '--update')}`."
        ) from None
    return Baseline(
        entries,
        model=file.model,
        replayed=file.replayed,
        judge_replayed=file.judge_replayed,
        grading={part: file.grading[part] for part in (*_ALWAYS, *file.grading)},
        metrics=metrics_of(entries.values()) | file.metrics,
        version=Version(**structs.asdict(file.version)) if file.version else None,
        served=file.served,
        servers=file.servers,
        costs=Costs(**structs.asdict(file.costs)) if file.costs else None,
        accepted=accepted,
        accepted_setup=data["accepted"],
    )


def entry_of(line: Json, rules: Collection[str] = ()) -> Entry:
    """The entry in a line of the file, or in a `state_of`. Raises ValueError."""
    state = shaped(line, _State)
    checks = tuple(map(_check, state.checks))
    return Entry(
        Test(state.input, checks, float(state.points), state.critical, state.cells, state.typed),
        state.status,
        state.counts(),
        state.answer,
        outcomes=_outcomes(state, checks),
        rule_outcomes=[
            Outcome(_check(o.check, _SOME_RULE), o.status, "", o.value) for o in state.rules
        ],
        rules=rules,
        tokens=state.tokens,
        costs_id=state.costs_id,
        record=Counts(state.record.passes, state.record.runs) if state.record else None,
    )


def _check(stored: list[str], rule: Rule | None = None) -> Check:
    kind, expected, *part = stored
    return Check(kind, expected, "".join(part), rule)


def _outcomes(state: _State, checks: tuple[Check, ...]) -> list[Outcome]:
    if not (state.outcomes or state.values or state.labels or state.wrong_keys):
        return []
    statuses: list[Any] = state.outcomes or [state.status] * len(checks)
    blank = [None] * len(checks)
    details = state.values or blank, state.labels or blank, state.wrong_keys or blank
    return [
        Outcome(check, status, "", value, label, keys)
        for check, status, value, label, keys in zip(checks, statuses, *details, strict=True)
    ]


# Writing


def write_baseline(folder: Path, baseline: Baseline) -> None:
    """Replaces baseline.json. The caller has read that file, and so knows that it is ours."""
    write_text(folder / FILE, _lines(baseline))


def laid_out(header: Json, cases: Iterable[Json]) -> Iterator[str]:
    """The file's text in pieces: a line for each key of the header, and one for each case."""
    yield "{\n"
    yield from (f'"{key}": {json_line(value)},\n' for key, value in header.items())
    yield '"cases": [\n'
    # git cannot merge changes to neighbouring lines, so each comma has a line to itself.
    for position, line in enumerate(cases):
        yield (",\n" if position else "") + json_line(line) + "\n"
    yield "]\n}\n"


def state_of(entry: Entry | None) -> Json | None:
    """A case's status and test: what an acceptance goes from, and to."""
    if entry is None:
        return None
    test = entry.test
    checks = [*map(_check_json, test.checks)]
    state: Json = {"status": entry.status, "input": test.input, "checks": checks}
    if test.points != 1:
        state["points"] = plain_number(test.points)
    optional: Json = {"critical": test.critical, "cells": dict(test.cells), "typed": test.typed}
    optional["outcomes"] = outcomes_json(entry).get("outcomes")
    unmet = (stored for stored in rules_json(entry) if stored["status"] != "pass")
    optional["rules"] = [{"check": stored["check"], "status": stored["status"]} for stored in unmet]
    return state | {name: value for name, value in optional.items() if value}


def outcomes_json(entry: Entry) -> Json:
    """How each check went, where the case's status does not tell, and the values that it gave."""
    found: Json = {}
    statuses = {outcome.status for outcome in entry.outcomes}
    if entry.status == "fail" and (len(entry.outcomes) > 1 or statuses - {"fail"}):
        found["outcomes"] = [outcome.status for outcome in entry.outcomes]
    lists: dict[str, list[Any]] = {
        "values": [o.value and plain_number(round(o.value, 6)) for o in entry.outcomes],
        "labels": [o.label for o in entry.outcomes],
        "wrong_keys": [o.wrong_keys for o in entry.outcomes],
    }
    return found | {name: each for name, each in lists.items() if each.count(None) < len(each)}


def rules_json(entry: Entry) -> list[Json]:
    """The outcomes of the case's rules. Plain passes are left out, so a new rule adds little."""
    found = []
    for o in entry.rule_outcomes:
        if o.check.rule and entry.is_graded and (o.status != "pass" or o.value is not None):
            stored: Json = {"check": _check_json(o.check), "status": o.status}
            value = {} if o.value is None else {"value": plain_number(round(o.value, 6))}
            found.append(stored | value)
    return found


def _check_json(check: Check) -> list[str]:
    return [check.kind, check.expected, check.field][: 3 if check.field else 2]


def _costs_json(costs: Costs) -> Json:
    price = [*map(plain_number, costs.price)]
    tokens = dict(sorted(costs.tokens.items()))
    return {"id": costs.id, "model": costs.model, "price": price, "tokens": tokens}


def _line(baseline: Baseline, name: str) -> Json:
    entry = baseline.entries.get(name)
    line: Json = {"id": name, **(state_of(entry) or {"status": "removed"})}
    if entry and entry.status != "unscored":  # its reply is no evidence of anything
        line |= outcomes_json(entry) | ({"rules": kept} if (kept := rules_json(entry)) else {})
        line["answer"] = entry.answer
        if entry.counts.runs > 1:
            line |= entry.counts._asdict()
    if entry and entry.record:
        line["record"] = entry.record._asdict()
    if entry and entry.tokens:
        line |= {"tokens": entry.tokens, "costs_id": entry.costs_id}
    if baseline.accepted.get(name):
        line["accepted"] = baseline.accepted[name]
    return line


def _lines(baseline: Baseline) -> Iterator[str]:
    # Totals would change with every case, and so conflict in every merge.
    in_lines = metrics_of(baseline.entries.values())
    version = baseline.version and {k: v for k, v in asdict(baseline.version).items() if v}
    header = {
        "format": FORMAT,
        "model": baseline.model,
        **({"served": list(baseline.served)} if baseline.served else {}),
        "replayed": baseline.replayed,
        **({"version": version} if version else {}),
        **({"servers": baseline.servers} if baseline.servers else {}),
        **({"costs": _costs_json(baseline.costs)} if baseline.costs else {}),
        "judge_replayed": baseline.judge_replayed,
        "grading": baseline.grading,
        "metrics": {
            name: total for name, total in baseline.metrics.items() if name not in in_lines
        },
        "accepted": baseline.accepted_setup,
    }
    names = sorted({*baseline.entries, *baseline.accepted})
    return laid_out(header, (_line(baseline, name) for name in names))
