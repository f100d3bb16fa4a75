"""Finds which label a reply gave, and which keys it got wrong, from the reply that results hold."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from evalsheet.checks.marks import QUESTION
from evalsheet.checks.patterns import last_group
from evalsheet.checks.registry import BUILT_IN, Ungradable
from evalsheet.checks.structure import difference, expected_json, reply_json, select_field
from evalsheet.checks.words import label_in
from evalsheet.core.labels import bare_label
from evalsheet.core.metrics import KEYED, expected_keys
from evalsheet.core.records import Check, Outcome, Run
from evalsheet.core.text import nfc


def _said(actual: str, field: str, extract: str) -> str:
    with suppress(Ungradable, TimeoutError):
        text = last_group(extract, nfc(actual)) or "" if extract else actual
        text = nfc(select_field(text, field, as_json=False) if field else text).strip()
        return "" if QUESTION.search(text) else label_in(text)  # "Billing?" is no choice
    return ""


def _wrong_keys(check: Check, actual: str, answer: str, extract: str) -> tuple[str, ...]:
    """All of them if the reply is unreadable, or failed for another cause, as by being cut off."""
    keys = expected_keys(check)
    with suppress(Ungradable, TimeoutError):
        text = select_field(actual, answer, as_json=False) if answer and not check.field else actual
        text = last_group(extract, nfc(text)) or "" if extract else text
        given = reply_json(select_field(text, check.field, as_json=True) if check.field else text)
        wanted, ordered = expected_json(check.expected), check.kind == "json"
        return tuple(k for k in keys if difference({k: wanted[k]}, given, ordered=ordered)) or keys
    return keys


def classified(checks: Iterable[Check]) -> dict[Check, str]:
    """The checks on a field that expects two labels or more, each with its bare label."""
    kinds = {name for name, known in BUILT_IN.items() if known.traits.classifies}
    bare = {check: bare_label(check.expected) for check in {c for c in checks if c.kind in kinds}}
    labels = Counter(field for field, _ in {(check.field, label) for check, label in bare.items()})
    return {check: label for check, label in bare.items() if labels[check.field] > 1}


def with_details(run: Run) -> Mapping[str, Sequence[Outcome]]:
    """The run's outcomes. A classifier's get their `label`, and failed JSON its `wrong_keys`."""
    graded = [o for each in run.outcomes.values() for o in each if o.status in ("pass", "fail")]
    bare = classified(outcome.check for outcome in graded)
    if not (bare or any(o.status == "fail" and o.check.kind in KEYED for o in graded)):
        return run.outcomes
    labels = {(check.field, label) for check, label in bare.items()}
    extract = run.summary["fingerprints"]["grading"].get("extract", "")
    answer = run.summary["settings"].get("answer", "")

    def detailed(outcome: Outcome, actual: str) -> Outcome:
        check = outcome.check
        if outcome.status == "fail" and expected_keys(check):
            return replace(outcome, wrong_keys=_wrong_keys(check, actual, answer, extract))
        if check not in bare or outcome.status not in ("pass", "fail"):
            return outcome
        if outcome.status == "pass":
            return replace(outcome, label=bare[check])
        said = _said(actual, check.field or answer, extract)
        # The right label can fail too, as when the reply was cut off.
        is_another = said != bare[check] and (check.field, said) in labels
        return replace(outcome, label=said if is_another else "")

    return {r.id: [detailed(o, r.actual) for o in run.outcomes.get(r.id, ())] for r in run.results}
