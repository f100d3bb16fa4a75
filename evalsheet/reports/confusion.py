"""The confusion matrices of a run, laid out for `page/confusion.jinja`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalsheet.checks.classes import with_details
from evalsheet.core.labels import bare_label
from evalsheet.core.records import LabelFigures, Outcome, Run

_MOST_DRAWN = 15


class Cell(NamedTuple):
    """The cases that expected one label and got one. The table of cases filters by `name`."""

    name: str
    ids: list[str]


class Row(NamedTuple):
    """One expected label, and the cases whose replies fell in each column."""

    label: str
    figures: LabelFigures
    cells: list[Cell]


class Matrix(NamedTuple):
    """The confusion matrix of one field."""

    field: str
    columns: list[str]  # the last is for replies that are none of the others
    rows: list[Row]
    left_out: int


def _matrix(field: str, labels: Mapping[str, LabelFigures], given: Mapping[str, Outcome]) -> Matrix:
    """Of many labels, those with the most wrong replies are drawn. `given` is by case."""

    def misses(name: str) -> int:
        return labels[name]["n"] - labels[name]["confusion"].get(name, 0)

    worst = set(sorted(labels, key=misses, reverse=True)[:_MOST_DRAWN])
    drawn = [name for name in labels if name in worst]
    spelt = {bare_label(name): name for name in drawn}
    ids: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for case, outcome in given.items():
        expected = bare_label(outcome.check.expected)
        ids[spelt.get(expected), spelt.get(outcome.label or "")].append(case)

    def cell(expected: str, said: str | None) -> Cell:
        got = "another reply" if said is None else f'"{said}"'
        name = f'expected "{expected}", got {got}' + f" in {field}" * bool(field)
        return Cell(name, ids[expected, said])

    rows = [Row(name, labels[name], [cell(name, s) for s in (*drawn, None)]) for name in drawn]
    return Matrix(field, [*drawn, "(other)"], rows, len(labels) - len(drawn))


def matrices(run: Run) -> Sequence[Matrix]:
    """A confusion matrix for each field that has labels."""
    if not (labels := run.summary.get("labels")):
        return []
    outcomes = with_details(run)
    given: dict[str, dict[str, Outcome]] = defaultdict(dict)
    for result in (result for result in run.results if result.status in ("pass", "fail")):
        for outcome in outcomes.get(result.id, ()):
            if outcome.label is not None:  # as in the metrics, a field's first check counts
                given[outcome.check.field].setdefault(result.id, outcome)
    return [_matrix(field, of_field, given[field]) for field, of_field in labels.items()]
