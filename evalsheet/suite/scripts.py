"""Runs the starter's own runner.py and regress.py, so that there is one loop and one gate."""

from collections.abc import Callable
from pathlib import Path, PurePath

from evalsheet.checks.loading import execute
from evalsheet.errors import InputError
from evalsheet.gate.decide import Decision
from evalsheet.starter import STARTER
from evalsheet.suite.gating import Gate
from evalsheet.suite.running import Suite, set_up
from evalsheet.types import Run


def starter_run() -> Callable[[Suite], Run]:
    function: Callable[[Suite], Run] = execute(STARTER / "runner.py").run
    return function


def starter_regress() -> Callable[[Gate], Decision]:
    function: Callable[[Gate], Decision] = execute(STARTER / "regress.py").regress
    return function


def run(folder: str | Path = ".", **settings: object) -> Run:
    """Run the suite in `folder` as `evalsheet run` does. Each flag is a keyword: `max_tokens=200`.

    Raises InputError before any call if the suite or a setting is wrong. Warnings go to the
    `evalsheet` logger.
    """
    flags = {
        name: str(value) if isinstance(value, PurePath) else value
        for name, value in settings.items()
        if value is not None
    }
    if isinstance(flags.get("only"), str):
        flags["only"] = [flags["only"]]
    if flags.get("dry_run"):
        raise InputError("dry_run gives no results. Use `evalsheet run --dry-run --json`.")
    with set_up(Path(folder), flags) as setup:
        return starter_run()(Suite(setup))
