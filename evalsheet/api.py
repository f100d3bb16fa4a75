"""Running and gating a suite from Python. The commands do the same, and then print and exit."""

import logging
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from evalsheet.core import hints
from evalsheet.core.records import Json, Run
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.runs.estimate import estimate
from evalsheet.runs.setup import Setup, set_up
from evalsheet.runs.suite import Suite, starter_run
from evalsheet.settings import OF_A_RUN, OF_THE_GATE, OPTIONS, merge
from evalsheet.sheet.table import Table

if TYPE_CHECKING:
    from evalsheet.gate.decision import Decision

log = logging.getLogger("evalsheet")
# Given the number of jobs, it gives a function to call as each is done.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
_OF_RUN, _OF_REGRESS = ({n for names in g.values() for n in names} for g in (OF_A_RUN, OF_THE_GATE))
# By folder and `out`: a digest of the summary of the last run that this process made.
_latest: dict[tuple[Path, object], str] = {}


def run_suite(
    folder: Path,
    flags: Mapping[str, object],
    loop: Callable[[Suite], Run] | None = None,
    *,
    table: Table | None = None,
    progress: Progress = lambda total: nullcontext(lambda: None),
    tell: Callable[[str], None] = lambda news: None,
) -> tuple[Run, Setup]:
    """Validates and runs a suite, and saves its results.

    `loop` is the function of a suite's runner.py. `table` stands in for the sheet. `tell` is given
    the news of a batch.
    """
    with set_up(folder, flags, table) as setup:
        plan, setup.on_batch_news = setup.plan, tell
        total = plan.inputs.settings.repeat * sum(not case.skip for case in plan.cases)
        with progress(total) as setup.on_scored:
            return (loop or starter_run(plan.inputs.folder))(Suite(setup)), setup


def dry_run(folder: Path, flags: Mapping[str, object]) -> Json:
    """How many calls a run would make, and the most that they could cost."""
    with set_up(folder, {**flags, "dry_run": True}) as setup:
        if setup.calls.is_relayed(setup.plan.endpoint):
            log.warning("This counts the application's runs. Its own calls are known only then.")
        return estimate(setup.plan, setup.calls)


def _flags(given: Mapping[str, object], function: str, own: Collection[str]) -> dict[str, object]:
    flags: dict[str, object] = {}
    for name, value in given.items():
        if value is None:
            continue
        if name == "no_confirm":
            name, value = "confirm", not value
        if name in OPTIONS and name not in own:
            other = "regress" if name in _OF_REGRESS else "run" if name in _OF_RUN else ""
            advice = f" Pass it to evalsheet.{other}()." if other else ""
            log.warning(f"{name} does not apply to evalsheet.{function}(), and is ignored.{advice}")
        elif name in ("judge", "control") and callable(value):
            raise InputError(f'{name} cannot be a callable. Name it as "python:FILE:FUNCTION".')
        elif isinstance(value, str) and name in OPTIONS and OPTIONS[name].kind is list:
            flags[name] = [value]
        else:
            flags[name] = str(value) if isinstance(value, PurePath) else value
    return flags


def run(folder: str | Path = ".", **settings: object) -> Run:
    """Run the suite in `folder` as `evalsheet run` does, write its results, and return them.

    Each flag is a keyword, as in `max_tokens=200`. `model` is a name such as "openai:gpt-6-luna",
    or any callable, plain or async, that takes the prompt and returns text or data. A callable is
    called from several threads at once, unless `workers=1`. `tests` is a path, or for a partial
    run a DataFrame or a list of dicts.

    Raises InputError before any call if the suite or a setting is wrong. A call that fails is that
    case's error, and raises nothing. Warnings go to the `evalsheet` logger.
    """
    table = None
    if not isinstance(settings.get("tests"), str | PurePath | None):
        from evalsheet.sheet.in_memory import table_of

        table = table_of(settings.pop("tests"))
    folder, flags = Path(folder), _flags(settings, "run", _OF_RUN)
    if flags.get("dry_run"):
        raise InputError("dry_run gives no results. Use `evalsheet run --dry-run --json`.")
    hints.start_again(folder, flags)
    if callable(function := flags.get("model")):
        from evalsheet.runs.callable_runs import run_callable
        from evalsheet.usercode.callables import Inspected

        made = run_callable(folder, Inspected(function, sys._getframe(1).f_globals), flags, table)
    else:
        made, _ = run_suite(folder, flags, table=table)
    _latest[folder.resolve(), flags.get("out")] = digest(made.summary)
    return made


def regress(folder: str | Path = ".", **rules: object) -> "Decision":
    """Compare the last results in `folder` with the baseline, as `evalsheet regress` does.

    Each flag is a keyword, as in `against="main"` or `update=True`. The Decision's `verdict` is
    "GO", "BLOCK" or "ERROR". It is true only for GO and prints its reasons, so a test can end with
    `assert evalsheet.regress(folder)`. Results that were accepted with `update` are GO.

    Raises InputError if the results are stale or not those of this process's last `run`, there is
    no baseline or a rule is wrong. Raises NoVerdict if `confirm` could not ask a case again.
    """
    from evalsheet.tools.regress import gate_last_run  # a run does not pay for importing the gate

    if isinstance(folder, Run):
        raise InputError("evalsheet.regress() takes the suite's folder, and not a Run.")
    if rules.get("only") is not None and not rules["only"]:
        raise InputError("only is empty. Name some cases, or leave it out to accept them all.")
    folder, flags = Path(folder), _flags(rules, "regress", _OF_REGRESS)
    if unknown := {name: value for name, value in flags.items() if name not in OPTIONS}:
        merge({}, unknown)  # it names each, with the setting that was probably meant
    hints.start_again(folder, flags)
    expected = _latest.get((folder.resolve(), flags.get("out")), "")
    return gate_last_run(folder, flags, expected=expected)
