"""Finds which label each reply gave. It reads the stored reply, so older results have it too."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from evalsheet.checks.marks import QUESTION
from evalsheet.checks.patterns import last_group
from evalsheet.checks.registry import BUILT_IN, Ungradable
from evalsheet.checks.structure import select_field
from evalsheet.checks.words import label_in
from evalsheet.core.labels import bare_label
from evalsheet.core.records import Outcome, Run
from evalsheet.core.text import nfc


def _said(actual: str, field: str, extract: str) -> str:
    with suppress(Ungradable, TimeoutError):
        text = last_group(extract, nfc(actual)) or "" if extract else actual
        text = nfc(select_field(text, field, as_json=False) if field else text).strip()
        return "" if QUESTION.search(text) else label_in(text)  # "Billing?" is no choice
    return ""


def with_labels(run: Run) -> Mapping[str, Sequence[Outcome]]:
    """The run's outcomes. Those on a field that expects two labels or more get their `label`."""
    kinds = {name for name, known in BUILT_IN.items() if known.traits.classifies}
    graded = (o for each in run.outcomes.values() for o in each if o.status in ("pass", "fail"))
    bare = {
        check: bare_label(check.expected)
        for check in {o.check for o in graded if o.check.kind in kinds}
    }
    by_field: dict[str, set[str]] = {}
    for check, label in bare.items():
        by_field.setdefault(check.field, set()).add(label)
    if not (bare := {c: label for c, label in bare.items() if len(by_field[c.field]) > 1}):
        return run.outcomes
    extract = run.summary["fingerprints"]["grading"].get("extract", "")

    def labelled(outcome: Outcome, actual: str) -> Outcome:
        check = outcome.check
        if check not in bare or outcome.status not in ("pass", "fail"):
            return outcome
        if outcome.status == "pass":
            return replace(outcome, label=bare[check])
        said = _said(actual, check.field or run.summary["settings"].get("answer", ""), extract)
        # The right label can fail too, as when the reply was cut off.
        return replace(outcome, label=said if said in by_field[check.field] - {bare[check]} else "")

    return {r.id: [labelled(o, r.actual) for o in run.outcomes.get(r.id, ())] for r in run.results}
