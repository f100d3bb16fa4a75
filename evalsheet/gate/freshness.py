"""Whether stored results are still those of the suite."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from evalsheet.core.records import Fingerprints, Json, Run
from evalsheet.errors import InputError, Problems
from evalsheet.runs import fingerprints, watching
from evalsheet.runs.inputs import Inputs, load_inputs
from evalsheet.settings import Settings, merge
from evalsheet.store.journal import Journal
from evalsheet.store.legacy import without_strict
from evalsheet.usercode import environment

_OF_THE_RUN_ALONE = ("imported", "read", "watched")  # reading the suite does not give these


def stale(why: str) -> InputError:
    """The error for results that are no longer those of the suite."""
    return InputError(f"The results are stale: {why}. Run the suite again.")


def _flat(stored: Mapping[str, object]) -> dict[str, object]:
    parts: dict[str, object] = {}
    for name, value in stored.items():
        parts |= value if isinstance(value, dict) else {name: value}
    return parts


def _changed_files(inputs: Inputs, stored: Fingerprints, local: Json) -> Iterator[str]:
    """`local` has the files that only the checkout which made the run knows of."""
    yield from watching.changed_files(inputs.folder, stored, local)
    if "watched" in stored:
        now, then = watching.watched(inputs), local.get("watched")
        if then is not None:
            yield from (name for name in {**now, **then} if now.get(name) != then.get(name))
        elif watching.shared_digest(inputs.folder, now) != stored["watched"]:
            yield "a watched file"


def fresh_inputs(folder: Path, keys: Json, out: str, run: Run) -> Inputs:
    """The suite as the run read it. Raises InputError if any of that has changed since."""
    summary, problems = run.summary, Problems()
    if summary["partial"]:
        raise InputError("These results are of part of the suite, or of another sheet. Run it all.")
    stored = summary["fingerprints"]
    try:
        with environment.of_suite(folder):
            inputs = load_inputs(folder, merge({}, summary["settings"]), problems)
        problems.raise_if_any()
        files = fingerprints.model_files(folder, inputs.settings)
        grading = fingerprints.grading(inputs, summary["judge"])
        now = _flat(fingerprints.of_run(inputs, keys, summary["test_columns"], files, grading))
    except InputError as error:
        raise InputError(
            "The results are stale: the suite no longer loads.", *error.problems
        ) from None
    then = _flat({name: part for name, part in stored.items() if name not in _OF_THE_RUN_ALONE})
    journal = Journal(folder, out)
    if now["prompt"] != then.get("prompt") and not journal.is_of_later_release(run):
        now["prompt"] = fingerprints.of_prompt(inputs, without_strict(inputs.tools))
    changed = [name for name in (*now, *stored["model files"]) if now.get(name) != then.get(name)]
    if names := [f"{n} (or what it imports)" if n.endswith(".py") else n for n in changed]:
        raise stale(f"{', '.join(list(dict.fromkeys(names))[:12])} changed since the run")
    if names := list(dict.fromkeys(_changed_files(inputs, stored, journal.local_facts(run)))):
        why = f"{', '.join(names[:12])} changed since the run"
        if watching.watches_everything(inputs.settings):
            why += ", and the application may read any file in git unless `watch` names some"
        raise stale(why)
    return inputs


def require_callable_fresh(folder: Path, rules: Settings, run: Run) -> list[str]:
    """Refuses the results of a callable that was only in another process's memory.

    Where they are taken all the same, it gives a note for the verdict.
    """
    if not run.summary.get("in_memory"):
        return []
    from evalsheet.runs.callable_runs import callable_of

    name = run.summary["model"]
    if callable_of(folder, rules.out, run) or rules.update or rules.committed:
        return [f"These results are of {name} as it was in memory. A change since is not seen."]
    raise InputError(
        f"These results may be stale: {name} was only in the memory of another Python process, "
        "such as a notebook. Call evalsheet.regress() there, or pass --committed to gate the "
        "results as they are."
    )
