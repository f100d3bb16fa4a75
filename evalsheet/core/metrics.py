"""The metrics of a run or a baseline, computed from all of its cases or from some."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal, TypedDict

from evalsheet.core.labels import bare_label
from evalsheet.core.records import Check, LabelFigures, Metric, Outcome
from evalsheet.core.snapshots import Entry
from evalsheet.core.stats import Counts
from evalsheet.core.text import nfc, parse_json

_MOST_K = 5
_MOST_LABELS_IN_FULL = 100  # past this, a row of the confusion matrix leaves out its zeros
_OF_REPEATS = re.compile(r"pass[\^@](\d+)")
_OF_A_LABEL: tuple[Literal["recall", "precision", "f1"], ...] = ("recall", "precision", "f1")
KEYED = ("json", "json_unordered")  # the checks that give each top-level key an accuracy
_bare = lru_cache(maxsize=4096)(bare_label)


class MetricChange(TypedDict):
    """A metric on the `cases` that have it in both runs."""

    before: float
    after: float
    change: float
    cases: int


@lru_cache(maxsize=4096)
def _chances(counts: Counts, k: int) -> tuple[float, float]:
    """Unbiased estimates that all of `k` runs of a case pass, and that at least one does."""
    ways, failures = math.comb(counts.runs, k), counts.runs - counts.passes
    return math.comb(counts.passes, k) / ways, 1 - math.comb(failures, k) / ways


def _label_figures(outcomes: Sequence[Outcome]) -> dict[str, LabelFigures]:
    """Precision, recall and F1 of each expected label, under the first of its spellings."""
    spellings = sorted({outcome.check.expected for outcome in outcomes}, reverse=True)
    names = dict(sorted({_bare(spelling): spelling for spelling in spellings}.items()))
    other = "other"
    while other in names or other in names.values():
        other = f"({other})"
    rows: dict[str, Counter[str]] = {name: Counter() for name in names.values()}
    given: Counter[str] = Counter()
    for outcome in outcomes:
        column = names.get(outcome.label or "", other)
        rows[names[_bare(outcome.check.expected)]][column] += 1
        given[column] += 1
    columns = [*rows, other] if len(rows) <= _MOST_LABELS_IN_FULL else None
    return {
        name: {
            "precision": round(row[name] / (given[name] or 1), 6),
            "recall": round(row[name] / row.total(), 6),
            "f1": round(2 * row[name] / (row.total() + given[name]), 6),
            "n": row.total(),
            "confusion": {column: row[column] for column in columns or sorted(row)},
        }
        for name, row in rows.items()
    }


def _labelled(entry: Entry) -> Iterable[Outcome]:
    """A case's outcomes that have a label: one a field, however many checks are on it."""
    outcomes = entry.outcomes if entry.status in ("pass", "fail") else ()
    return {o.check.field: o for o in reversed(outcomes) if o.label is not None}.values()


def labels_of(entries: Iterable[Entry]) -> dict[str, dict[str, LabelFigures]]:
    """By field, each label's figures and its row of the confusion matrix."""
    by_field = defaultdict(list)
    for outcome in (outcome for entry in entries for outcome in _labelled(entry)):
        by_field[outcome.check.field].append(outcome)
    return {field: _label_figures(by_field[field]) for field in sorted(by_field)}


def _name(*parts: str) -> str:
    return ":".join(filter(None, parts))


def label_metrics(entries: Iterable[Entry]) -> dict[str, Metric]:
    """Each label's figures as metrics, such as recall:fraud. Only --min-metric needs them so."""
    return {
        _name(figure, field, _bare(label)): {"mean": figures[figure], "n": figures["n"]}
        for field, labels in labels_of(entries).items()
        for label, figures in labels.items()
        for figure in _OF_A_LABEL
    }


def label_metric_names(field: str, bare: str) -> list[str]:
    """The metrics that a classifier has because it expects this label in this field."""
    return [_name("macro_f1", field), *(_name(figure, field, bare) for figure in _OF_A_LABEL)]


def canonical(name: str, known: Collection[str]) -> str:
    """The `known` metric that a name means, or nothing. A label is spelt as freely as in a cell."""
    spellings = [name, name := nfc(name)]
    if name.partition(":")[0] in _OF_A_LABEL:  # a field and a label may both hold a colon
        spellings += (name[: c.end()] + _bare(name[c.end() :]) for c in re.finditer(":", name))
    return next((spelling for spelling in spellings if spelling in known), "")


@lru_cache(maxsize=4096)
def _keys_in(expected: str) -> tuple[str, ...]:
    with suppress(ValueError):  # the suite's own `json` may be written in another way
        if isinstance(value := parse_json(expected), dict):
            return tuple(value)
    return ()


def expected_keys(check: Check) -> tuple[str, ...]:
    """The top-level keys of a `json` check's expected object. Any other check has none."""
    return _keys_in(check.expected) if check.kind in KEYED else ()


def accuracy_names(check: Check) -> dict[str, str | None]:
    """The accuracies that a check counts in, each with its key, or None for the whole field."""
    within = f"{check.field}." if check.field else ""
    names: dict[str, str | None] = {f"accuracy:{check.field}": None} if check.field else {}
    return names | {f"accuracy:{within}{key}": key for key in expected_keys(check)}


def has_accuracy(checks: Iterable[Check]) -> bool:
    """Whether one of these checks may count in an accuracy."""
    return any(check.field or check.kind in KEYED for check in checks)


def _accuracies(entry: Entry) -> dict[str, float | None]:
    """For each field, 1 if all its checks passed and 0 if one failed. None if that is unknown."""
    checks, known = entry.test.checks, {o.check: o for o in entry.outcomes}
    by_default = entry.status if entry.status == "pass" or len(checks) == 1 else None
    statuses: dict[str, set[str | None]] = defaultdict(set)
    for check in checks:
        outcome = known.get(check)
        status, wrong = (outcome.status, outcome.wrong_keys) if outcome else (by_default, None)
        for name, key in accuracy_names(check).items():
            if key is None or status != "fail":
                statuses[name].add(status)
            else:
                statuses[name].add(None if wrong is None else "fail" if key in wrong else "pass")
    return {
        name: float("fail" not in each) if "fail" in each or each == {"pass"} else None
        for name, each in statuses.items()
    }


def _lacks_details(entry: Entry) -> bool:
    """Whether it was stored by a release that did not keep which check or key failed."""
    failed = (o for o in entry.outcomes if o.status == "fail" and o.wrong_keys is None)
    return not entry.outcomes or any(expected_keys(outcome.check) for outcome in failed)


class _Samples:
    """What some cases add to each metric: numbers to average, or the outcomes of `label`."""

    def __init__(self, entries: Iterable[Entry], ks: Collection[int]) -> None:
        self.numbers: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.labels: dict[str, dict[int, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
        unknown: set[str] = set()
        for at, entry in enumerate(entries):
            for o in entry.all_outcomes:
                if o.value is not None and not o.check.kind.startswith("not_"):
                    self.numbers[o.check.kind][at] += [o.value] * entry.counts.runs
            if entry.status not in ("pass", "fail"):
                continue
            for o in _labelled(entry):
                self.labels[_name("macro_f1", o.check.field)][at].append(o)
            if has_accuracy(entry.test.checks):
                for name, right in _accuracies(entry).items():
                    if right is not None:
                        self.numbers[name][at].append(right)
                    elif _lacks_details(entry):  # the cases that are known would all be passes
                        unknown.add(name)
            for k in (k for k in ks if k <= entry.counts.runs):
                for sign, chance in zip("^@", _chances(entry.counts, k), strict=True):
                    self.numbers[f"pass{sign}{k}"][at].append(chance)
        for name in unknown:
            self.numbers.pop(name, None)

    def cases(self, name: str) -> set[int]:
        return {*self.numbers.get(name, ()), *self.labels.get(name, ())}

    def metric(self, name: str, cases: Iterable[int]) -> Metric:
        if name in self.numbers:
            values = [value for at in cases for value in self.numbers[name][at]]
            n = len(values)
        else:
            outcomes = [outcome for at in cases for outcome in self.labels[name][at]]
            values, n = [label["f1"] for label in _label_figures(outcomes).values()], len(outcomes)
        return {"mean": round(math.fsum(values) / len(values), 6), "n": n}


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts metrics by name, with pass^10 after pass^5."""
    return sorted(names, key=lambda n: (n[:5], len(n), n) if _OF_REPEATS.fullmatch(n) else (n,))


def _ks(runs: int) -> set[int]:
    return {*range(1, min(runs, _MOST_K) + 1), runs} if runs > 1 else set()


def repeat_metric_names(runs: int) -> list[str]:
    """The metrics that come of asking each case so many times."""
    return [f"pass{sign}{k}" for sign in "^@" for k in _ks(runs)]


def is_of_repeats(name: str) -> bool:
    """Whether it is pass^K or pass@K."""
    return bool(_OF_REPEATS.fullmatch(name))


def metrics_of(entries: Collection[Entry]) -> dict[str, Metric]:
    """Every metric of these cases. A check's value counts once a run, and all else once a case."""
    runs = min((e.counts.runs for e in entries if e.status in ("pass", "fail")), default=1)
    samples = _Samples(entries, _ks(runs))
    names = in_order({*samples.numbers, *samples.labels})
    return {name: samples.metric(name, samples.cases(name)) for name in names}


def with_totals(entries: Collection[Entry], totals: Mapping[str, Metric]) -> dict[str, Metric]:
    """The cases' metrics. For cases stored with no values, a check's mean comes from `totals`."""
    if any(o.value is not None for entry in entries for o in entry.all_outcomes):
        return metrics_of(entries)
    kinds = {check.kind for entry in entries for check in entry.test.checks}
    return {name: total for name, total in totals.items() if name in kinds} | metrics_of(entries)


def unmeasured(name: str, entries: Mapping[str, Entry]) -> list[str]:
    """The cases that a metric leaves out because a failure stopped their paid checks."""
    return [
        case
        for case, entry in entries.items()
        if entry.status == "fail"
        and (
            any(o.status == "skip" and o.check.kind == name for o in entry.all_outcomes)
            or _accuracies(entry).get(name, 0) is None
        )
    ]


def paired_changes(
    pairs: Sequence[tuple[Entry, Entry]],
    before: Mapping[str, Metric],
    after: Mapping[str, Metric],
    *,
    same_cases: bool,
) -> dict[str, MetricChange]:
    """How each metric changed on the cases that have it in both runs.

    `pairs` are the same tests in the two runs, whose totals are `before` and `after`.
    """
    names = [name for name in after if name in before]
    ks = {int(found[1]) for found in map(_OF_REPEATS.fullmatch, names) if found}
    old, new = (_Samples((pair[side] for pair in pairs if names), ks) for side in (0, 1))
    changes: dict[str, MetricChange] = {}
    for name in names:
        if shared := old.cases(name) & new.cases(name):
            then, now, cases = old.metric(name, shared), new.metric(name, shared), len(shared)
        elif old.cases(name) and new.cases(name):
            continue
        elif same_cases and before[name]["n"] == after[name]["n"]:  # one side has only its total
            then, now = before[name], after[name]
            cases = sum(any(c.kind == name for c in entry.test.checks) for _, entry in pairs)
        else:
            continue
        a, b = then["mean"], now["mean"]
        changes[name] = {"before": a, "after": b, "change": round(b - a, 6), "cases": cases}
    return changes


def is_headline(name: str, names: Collection[str]) -> bool:
    """Whether a terminal shows the metric. Of pass^K and pass@K, it shows only the largest K."""
    if not (found := _OF_REPEATS.fullmatch(name)):
        return True
    return int(found[1]) == max(int(k[1]) for k in map(_OF_REPEATS.fullmatch, names) if k)
