"""baseline.json: the accepted results, one line a case, laid out so that git can merge it."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from evalsheet.core import hints
from evalsheet.core.files import read_text, require_format, write_text
from evalsheet.core.metrics import metrics_of
from evalsheet.core.records import NOT_GRADED, Check, Costs, Json, Outcome, Rule
from evalsheet.core.snapshots import Baseline, Entry, Test, Version, rules_in
from evalsheet.core.stats import Counts
from evalsheet.core.text import json_line
from evalsheet.errors import InputError
from evalsheet.store.results import plain_number, read_status
from evalsheet.store.shapes import conforms

# Older formats only lack keys, and are read as they are. Format 2 has no servers or records, and
# format 1 no version, served, costs, outcomes, values, labels or rules either.
FORMAT = 3
FILE = "baseline.json"
_ALWAYS = ("assertions.py", "extract")  # a part of the grading that is absent is never compared
_SOME_RULE = Rule("", "")  # a line holds the check of a rule, and not which rule it was
T = TypeVar("T")


def outcomes_json(entry: Entry) -> Json:
    """How each check went, where the case's status does not tell, and the values that it gave."""
    found: Json = {}
    statuses = {outcome.status for outcome in entry.outcomes}
    if entry.status == "fail" and (len(entry.outcomes) > 1 or statuses - {"fail"}):
        found["outcomes"] = [outcome.status for outcome in entry.outcomes]
    lists: dict[str, list[Any]] = {
        "values": [o.value and plain_number(round(o.value, 6)) for o in entry.outcomes],
        "labels": [o.label for o in entry.outcomes],
    }
    return found | {name: each for name, each in lists.items() if each.count(None) < len(each)}


def rules_json(entry: Entry) -> list[Json]:
    """A rule that passed leaves no trace, so that adding one changes few lines."""
    found = []
    for o in entry.rule_outcomes:
        if o.check.rule and entry.is_graded and (o.status != "pass" or o.value is not None):
            stored: Json = {"check": _check_json(o.check), "status": o.status}
            value = {} if o.value is None else {"value": plain_number(round(o.value, 6))}
            found.append(stored | value)
    return found


def _check_json(check: Check) -> list[str]:
    return [check.kind, check.expected, check.field][: 3 if check.field else 2]


def _check(stored: Any, rule: Rule | None = None) -> Check:
    kind, expected, *field = (_typed(part, str) for part in _typed(stored, list))
    return Check(kind, expected, "".join(field), rule)


def _rule_outcomes(line: Json) -> list[Outcome]:
    return [
        Outcome(
            _check(o["check"], _SOME_RULE), read_status(o["status"]), "", value and float(value)
        )
        for o in _typed(line.get("rules", []), list)
        for value in [o.get("value")]
    ]


def _outcomes(line: Json, checks: Sequence[Check]) -> list[Outcome]:
    if line.keys().isdisjoint(("outcomes", "values", "labels")):
        return []
    statuses = line.get("outcomes", [line["status"]] * len(checks))
    values, labels = (line.get(name, [None] * len(checks)) for name in ("values", "labels"))
    if not (conforms(values, list[float | None]) and conforms(labels, list[str | None])):
        raise ValueError("a value is not a number, or a label is not text")
    columns = zip(checks, map(read_status, statuses), values, labels, strict=True)
    return [Outcome(check, status, "", value, label) for check, status, value, label in columns]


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


def _typed(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.60} is not of the right type")
    return value


def entry_of(line: Json, rules: Collection[str] = ()) -> Entry:
    """From a line of the file or from a state. Raises ValueError, TypeError or KeyError."""
    checks = tuple(map(_check, line["checks"]))
    test = Test(
        _typed(line["input"], str),
        checks,
        float(line.get("points", 1)),
        _typed(line.get("critical", False), bool),
        {name: _typed(text, str) for name, text in line.get("cells", {}).items()},
        _typed(line.get("typed", False), bool),
    )
    status = line["status"]
    runs = _typed(line.get("runs", int(status in ("pass", "fail"))), int)
    passes = _typed(line.get("passes", int(status == "pass")), int)
    if status not in ("pass", "fail", "pending", *NOT_GRADED) or not (
        0 <= passes <= runs and 0 <= test.points < math.inf
    ):
        raise ValueError("the status, counts or points are impossible")
    if status in ("pass", "fail") and not runs:
        raise ValueError("a graded case has no runs")
    if status == "pass" and 2 * passes <= runs:
        raise ValueError("a case that passed has too few passes")
    answer = _typed(line.get("answer", ""), str)
    outcomes = _outcomes(line, checks), _rule_outcomes(line)
    tokens = _amounts(line["tokens"], most=3) if "tokens" in line else None
    costs = tokens, _typed(line.get("costs_id", ""), str)
    record = _record(line["record"]) if "record" in line else None
    return Entry(test, status, Counts(passes, runs), answer, *outcomes, rules, *costs, record)


def _record(stored: Json) -> Counts:
    record = Counts(_typed(stored["passes"], int), _typed(stored["runs"], int))
    if not 0 <= record.passes <= record.runs > 0:
        raise ValueError("its record is impossible")
    return record


def _version(stored: Json | None) -> Version | None:
    if stored is None:
        return None
    prompt, system = (_typed(stored.get(name, ""), str) for name in ("prompt", "system"))
    tools = [_typed(tool, dict) for tool in _typed(stored.get("tools", []), list)]
    settings = _typed(stored.get("settings", {}), dict)
    flags = [_typed(name, str) for name in _typed(stored.get("flags", []), list)]
    return Version(_typed(stored["model"], str), prompt, system, tools, settings, flags)


def _amounts(stored: Any, most: int = 2) -> list[float]:
    if not (conforms(stored, list[float]) and 2 <= len(stored) <= most and min(stored) >= 0):
        raise ValueError("a price or a count of tokens is impossible")
    return list(stored)


def _costs(stored: Json) -> Costs:
    tokens = {name: _amounts(each, most=3) for name, each in stored["tokens"].items()}
    return Costs(
        _typed(stored["model"], str),
        _amounts(stored["price"]),
        tokens,
        _typed(stored["id"], str),
    )


def _costs_json(costs: Costs) -> Json:
    price = [*map(plain_number, costs.price)]
    tokens = dict(sorted(costs.tokens.items()))
    return {"id": costs.id, "model": costs.model, "price": price, "tokens": tokens}


def _acceptances(stored: Any, *, of_case: bool) -> list[Json]:
    for acceptance in _typed(stored, list):
        _typed(acceptance["reason"], str)
        for state in (acceptance["old"], acceptance["new"]):
            if not of_case:
                _typed(state, str)
            elif state is not None:
                entry_of(state)
    return list(stored)


def parse_baseline(text: str, place: str = FILE) -> Baseline:
    where = ""
    try:
        data = json.loads(text)
        require_format(data.get("format"), FORMAT, place)
        grading = {
            part: _typed(data["grading"][part], str) for part in (*_ALWAYS, *data["grading"])
        }
        rules = rules_in(grading)
        entries: dict[str, Entry] = {}
        accepted: dict[str, list[Json]] = {}
        for line in data["cases"]:
            name = _typed(line["id"], str)
            where = f" at case {name}"
            if name in entries or name in accepted:
                raise ValueError("it appears twice")
            if "accepted" in line:
                accepted[name] = _acceptances(line["accepted"], of_case=True)
            if line["status"] == "pending":
                raise ValueError("its status is impossible")
            if line["status"] != "removed":
                entries[name] = entry_of(line, rules)
        where = ""
        if all(entry.status in NOT_GRADED for entry in entries.values()):
            raise ValueError("it has no graded case")
        return Baseline(
            entries,
            _typed(data["model"], str),
            _typed(data["replayed"], bool),
            _typed(data["judge_replayed"], bool),
            grading,
            metrics_of(entries.values())
            | {k: {"mean": float(v["mean"]), "n": int(v["n"])} for k, v in data["metrics"].items()},
            _version(data.get("version")),
            [_typed(name, str) for name in _typed(data.get("served", []), list)],
            {role: _typed(server, str) for role, server in data.get("servers", {}).items()},
            _costs(data["costs"]) if "costs" in data else None,
            accepted=accepted,
            accepted_setup={k: _acceptances(v, of_case=False) for k, v in data["accepted"].items()},
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if "\n<<<<<<< " in text:
            raise InputError(
                f"{place} holds an unresolved merge conflict. "
                f"Settle it with `{hints.command('resolve')}`."
            ) from None
        raise InputError(
            f"{place} is damaged{where}: {cause}. Restore it from git, then accept your results "
            f"with `{hints.command('regress', '--update')}`."
        ) from None


def read_baseline(folder: Path) -> Baseline | None:
    return parse_baseline(read_text(folder / FILE)) if (folder / FILE).exists() else None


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


def laid_out(header: Json, cases: Iterable[Json]) -> Iterator[str]:
    yield "{\n"
    yield from (f'"{key}": {json_line(value)},\n' for key, value in header.items())
    yield '"cases": [\n'
    # git cannot merge changes to neighbouring lines, so each comma has a line to itself.
    for position, line in enumerate(cases):
        yield (",\n" if position else "") + json_line(line) + "\n"
    yield "]\n}\n"


def write_baseline(folder: Path, baseline: Baseline) -> None:
    """Its caller has read the file that is there, and so knows it to be a baseline."""
    write_text(folder / FILE, _lines(baseline))
