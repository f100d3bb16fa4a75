"""`evalsheet run` and `evalsheet regress` as functions, which return and raise and do not exit."""

import argparse
import logging
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath

from evalsheet import hints
from evalsheet.cli import regress as regress_cli
from evalsheet.cli import run as run_cli
from evalsheet.errors import InputError
from evalsheet.gate.decision import Decision
from evalsheet.secrets import redact
from evalsheet.settings import OPTIONS, merge
from evalsheet.suite.running import Suite
from evalsheet.suite.scripts import starter_run
from evalsheet.suite.setup import set_up
from evalsheet.text import digest, visible
from evalsheet.types import Run

log = logging.getLogger("evalsheet")
# By folder and `out`: a digest of the summary of the last run that this process made.
_latest: dict[tuple[Path, object], str] = {}


def _settings_of(add_arguments: Callable[[argparse.ArgumentParser], None]) -> set[str]:
    add_arguments(parser := argparse.ArgumentParser())
    return {action.dest for action in parser._actions}


# A table has no flag. `min_score` sets the exit code of `evalsheet run`, and a function has none.
_OF_RUN = _settings_of(run_cli.add_arguments) - {"min_score"} | {"params", "judge_params", "prices"}
_OF_REGRESS = _settings_of(regress_cli.add_arguments) | {"prices"}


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
    called from several threads at once, unless `workers=1`.

    Raises InputError before any call if the suite or a setting is wrong. A call that fails is that
    case's error, and raises nothing. Warnings go to the `evalsheet` logger.
    """
    folder, flags = Path(folder), _flags(settings, "run", _OF_RUN)
    if flags.get("dry_run"):
        raise InputError("dry_run gives no results. Use `evalsheet run --dry-run --json`.")
    hints.start_again(folder, flags)
    if callable(function := flags.get("model")):
        from evalsheet.callables import Inspected
        from evalsheet.suite.callable_runs import run_callable

        made = run_callable(folder, Inspected(function, sys._getframe(1).f_globals), flags)
    else:
        with set_up(folder, flags) as setup:
            made = starter_run(folder)(Suite(setup))
    _latest[folder.resolve(), flags.get("out")] = digest(made.summary)
    return made


class _Explained(Decision):
    """A Decision that prints as the command does, and is true only for GO.

    Inside the package `if decision` asks whether there is one, so Decision itself is always true.
    """

    text = ""

    def __bool__(self) -> bool:
        return self.verdict == "GO"

    def __repr__(self) -> str:
        return self.text


def regress(folder: str | Path = ".", **rules: object) -> Decision:
    """Compare the last results in `folder` with the baseline, as `evalsheet regress` does.

    Each flag is a keyword, as in `against="main"` or `update=True`. The Decision's `verdict` is
    "GO", "BLOCK" or "ERROR". It is true only for GO and prints its reasons, so a test can end with
    `assert evalsheet.regress(folder)`. Results that were accepted with `update` are GO.

    Raises InputError if the results are stale or not those of this process's last `run`, there is
    no baseline or a rule is wrong. Raises NoVerdict if `confirm` could not ask a case again.
    """
    if isinstance(folder, Run):
        raise InputError("evalsheet.regress() takes the suite's folder, and not a Run.")
    if rules.get("only") is not None and not rules["only"]:
        raise InputError("only is empty. Name some cases, or leave it out to accept them all.")
    folder, flags = Path(folder), _flags(rules, "regress", _OF_REGRESS)
    if unknown := {name: value for name, value in flags.items() if name not in OPTIONS}:
        merge({}, unknown)  # it names each, with the setting that was probably meant
    hints.start_again(folder, flags)
    expected = _latest.get((folder.resolve(), flags.get("out")), "")
    gated = regress_cli.settle(argparse.Namespace(suite=folder, **flags), expected=expected)
    decision = _Explained(**vars(gated.decision))
    decision.text = visible(redact("\n".join(gated.lines())))
    if gated.accepted:
        decision.blocks, decision.errors, decision.unknown = [], [], []
    return decision
