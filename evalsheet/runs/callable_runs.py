"""Runs whose model is a callable, and what the gate may say of their results afterwards.

The process that made them still has the callable, so it can ask again. Any other process has only
the source files, if there are any.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from evalsheet.core.files import shown
from evalsheet.core.records import Run
from evalsheet.core.text import listed
from evalsheet.models.adapters.in_process import offering
from evalsheet.models.providers import CALLABLE, Spec
from evalsheet.runs.setup import set_up
from evalsheet.runs.suite import Suite, starter_run
from evalsheet.sheet.table import Table
from evalsheet.store.journal import Journal
from evalsheet.usercode import environment
from evalsheet.usercode.callables import Inspected
from evalsheet.usercode.tracing import watching_imports

log = logging.getLogger("evalsheet")
# By results folder: the callable of this process's last run, and when its journal was written.
_latest: dict[Path, tuple[Inspected, float]] = {}


def _spec(model: Inspected) -> str:
    return Spec(CALLABLE, model.name).name


@contextmanager
def in_use(folder: Path, model: Inspected) -> Iterator[None]:
    """Makes the callable the model of its name.

    Its modules stay, and the suite's others are imported afresh.
    """
    with (
        environment.of_suite(folder, keep=model.sources),
        offering(_spec(model), model.function, model.sources),
    ):
        yield


def run_callable(
    folder: Path, model: Inspected, flags: Mapping[str, object], table: Table | None
) -> Run:
    """Runs the suite with a callable for its model, and saves the results."""
    if names := [shown(Path(path)) for path in model.unlike_memory]:
        log.warning(
            f"The code in memory differs from {listed(names)}, and this run tests what is in "
            "memory. If you edited a file after importing it, reload it or restart Python."
        )
    with in_use(folder, model), set_up(folder, {**flags, "model": _spec(model)}, table) as setup:
        setup.in_memory = not model.is_in_files
        loop = starter_run(folder)
        # The checks are loaded by now. What is imported later must not count as grading code.
        with watching_imports(model.sources.__setitem__):
            run = loop(Suite(setup))
        folder = folder.resolve()
        if run.results:
            _latest[(folder / setup.out).resolve()] = model, Journal(folder, setup.out).written_at
    return run


def callable_of(folder: Path, out: str, run: Run) -> Inspected | None:
    """The callable that made these results, if this process did."""
    model, written_at = _latest.get((folder / out).resolve(), (None, None))
    journal = Journal(folder, out)
    return model if written_at == journal.written_at and journal.flags_of(run) is not None else None
