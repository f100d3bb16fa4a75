"""The calls behind each result, for `show` and the report."""

from collections.abc import Collection
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.suite.gating import fresh_inputs
from evalsheet.suite.journal import Journal
from evalsheet.types import Json, Result, Run


def _rebuilt(result: Result, system: str, prompt: str) -> Json:
    reply = {"raw": result.actual, "tokens": None, "cost": None, "seconds": 0, "cached": False}
    check = {"kind": result.assertion_type, "expected": result.expected, "field": ""}
    return {
        "id": result.id,
        "repeat": 0,
        "system": system,
        "prompt": prompt,
        "reply": reply,
        "checks": [check | {"status": result.status, "reason": result.reason}],
        "judge": [],
    }


def attempts_by_case(
    folder: Path, keys: Json, out: str, run: Run, ids: Collection[str]
) -> dict[str, list[Json]]:
    """From the journal; for results made elsewhere, what the tracked files can still tell."""
    found: dict[str, list[Json]] = {name: [] for name in ids}
    for attempt in Journal(folder, out).details_of(run):
        if attempt["id"] in found:
            found[attempt["id"]].append(attempt)
    if any(found.values()):
        return found
    try:
        inputs = fresh_inputs(folder, keys, run)
        sent = {
            c.id: (inputs.system.fill(c.cells), inputs.prompt.fill(c.cells)) for c in inputs.cases
        }
    except InputError:
        sent = {}
    for result in run.results:
        if result.id in found and result.status != "skip":
            unknown = ("", "(not known: run the suite again to see it)")
            found[result.id] = [_rebuilt(result, *sent.get(result.id, unknown))]
    return found
