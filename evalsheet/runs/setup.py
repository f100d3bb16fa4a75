"""Gets a run ready: validates everything, opens the connections and waits for its turn."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from evalsheet.core.files import can_write_in, state_folder
from evalsheet.core.records import Json
from evalsheet.core.text import digest
from evalsheet.errors import InputError, Problems
from evalsheet.models.calls import Calls, Shared
from evalsheet.runs.choosing import last_failures
from evalsheet.runs.estimate import needs_an_api
from evalsheet.runs.inputs import Inputs, files_of
from evalsheet.runs.look_ahead import forget_cached, require_recordings
from evalsheet.runs.metric_names import require_possible_metrics
from evalsheet.runs.plan import Plan, make_plan
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.sheet.cases import find_sheet
from evalsheet.sheet.table import Table
from evalsheet.store.journal import PARTIAL, Journal
from evalsheet.store.outputs import Output, page_in
from evalsheet.store.results import outputs_in
from evalsheet.store.samples import forget_samples

log = logging.getLogger("evalsheet")


def _lock_name(plan: Plan) -> str:
    """One lock a run, so that no two runs can wait for each other."""
    inputs = plan.inputs
    if plan.endpoint.provider.is_api:
        return digest([plan.endpoint.identity, inputs.prompt.source, inputs.system.source])
    judge = plan.judge.endpoint if plan.judge else None
    return digest([plan.endpoint.name, judge.identity]) if judge and judge.provider.is_api else ""


@contextmanager
def own_turn(plan: Plan) -> Iterator[None]:
    """Waits for any other run of the same requests, so that this one finds them cached.

    The lock is an empty SQLite file: it works on every system, and dies with its process.
    """
    with ExitStack() as held:
        name, waiting = _lock_name(plan), False
        while name:
            try:
                path = state_folder(plan.inputs.folder) / f"{name[:12]}.lock"
                lock = held.enter_context(closing(sqlite3.connect(path, 0.2, isolation_level=None)))
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                break
            except sqlite3.Error as error:
                held.close()
                # With --no-cache there is nothing to wait for, and the cache names other trouble.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or plan.inputs.settings.no_cache:
                    break
                if not waiting:
                    log.warning("Another run is fetching these replies, so this one waits for it.")
                waiting = True
        yield


@dataclass
class Setup:
    """The validated plan, the open connections and the output folder. `Suite` wraps it."""

    plan: Plan
    calls: Calls
    keys: Json
    flags: Mapping[str, object]
    out: str
    partial: bool
    in_memory: bool = False  # the model is a callable whose code is not all in files
    on_scored: Callable[[], None] = lambda: None
    on_batch_news: Callable[[str], None] = lambda news: None


def _is_partial(folder: Path, keys: Json, flags: Mapping[str, object]) -> bool:
    # A wrong --limit 0 counts too, so that it does not make the tracked results stale.
    if flags.get("only") or flags.get("failed") or "limit" in flags:
        return True
    if not flags.get("tests"):
        return False
    try:
        own = find_sheet(folder, keys.get("tests", ""))
    except InputError:  # the suite has no sheet of its own, so this one is it
        return False
    return own.resolve() != (folder / str(flags["tests"])).resolve()


def _require_destinations(folder: Path, out: str, settings: Settings) -> None:
    if os.path.isfile(folder / out):
        raise InputError(f"--out: {out} is a file. Name a folder for results.csv and summary.json.")
    if not (settings.dry_run or can_write_in(folder / out)):
        raise InputError(f"--out: {out} cannot be written. Name a folder that you may write in.")
    if settings.record and not can_write_in((folder / settings.record).parent):
        raise InputError(f"--record: {settings.record} cannot be written. Name another file.")


def _require_free_outputs(inputs: Inputs, out: str) -> None:
    folder, record = inputs.folder, inputs.settings.record
    attached = {Path(file.path) for case in inputs.cases for file in case.files}
    taken, problems = [*files_of(folder, vars(inputs.settings)), *attached], Problems()
    outputs = [*outputs_in(folder / out), page_in(folder / out)]
    if record:
        outputs.append(Output(folder / record, "recordings", "Name another file with --record"))
    for output in outputs:
        with problems:
            output.require_free(taken)
        taken.append(output.path)
    problems.raise_if_any()


def _mark_stale(folder: Path, out: str) -> None:
    """From here on, the gate refuses the earlier results."""
    if (folder / out).is_dir():
        Journal(folder, out).start()
        page_in(folder / out).discard()


def _require_no_batch_waiting(plan: Plan) -> None:
    if not plan.inputs.settings.batch and any(plan.inputs.folder.glob(".evalsheet/batches/*.json")):
        from evalsheet.runs.batching import require_no_batch_waiting

        require_no_batch_waiting(plan)


@contextmanager
def validated(
    folder: Path,
    keys: Json,
    flags: Mapping[str, object],
    shared: Shared | None = None,
    graded_as: Settings | None = None,
    table: Table | None = None,
) -> Iterator[Setup]:
    """Gives a run's Setup. Raises InputError, with every problem, before anything is paid for."""
    partial = table is not None or _is_partial(folder, keys, flags)
    tracked = keys.get("out", "results")
    out = str(flags.get("out", tracked))
    if partial and (folder / out).resolve() == (folder / tracked).resolve():
        out = PARTIAL
    if not (flags.get("dry_run") or flags.get("failed")):  # --failed may find nothing to run
        _mark_stale(folder, out)
    settings = merge(keys, flags)
    _require_destinations(folder, out, settings)
    if settings.batch and settings.cluster:
        raise InputError("--batch leaves no calls for --cluster to make. Use one or the other.")
    failed = last_failures(folder, (tracked, out, PARTIAL)) if settings.failed else None
    calling = not settings.dry_run and failed != []
    with Calls(folder, settings, shared=shared) as calls:
        plan = make_plan(
            folder,
            settings,
            calls,
            calling=calling,
            graded_as=graded_as,
            table=table,
            failed=failed,
        )
        if plan.model.is_replay and not settings.dry_run:
            require_recordings(plan)
            if settings.repeat > 1:
                log.warning(
                    "A reply that was typed or recorded once repeats itself: it shows no flakiness."
                )
        if settings.batch:
            from evalsheet.runs.batching import require_batch_apis

            require_batch_apis(plan)
        if not settings.dry_run:
            _require_free_outputs(plan.inputs, out)
            if plan.no_key and needs_an_api(plan, calls):
                plan.no_key.raise_if_any()
            _require_no_batch_waiting(plan)
        yield Setup(plan, calls, keys, flags, out, partial)


@contextmanager
def in_turn(setup: Setup) -> Iterator[None]:
    """Waits for this run's turn, and then prepares the cache and the batches for it."""
    plan, calls, folder = setup.plan, setup.calls, setup.plan.inputs.folder
    with own_turn(plan):
        _require_no_batch_waiting(plan)  # the other run may have left one
        _mark_stale(folder, setup.out)  # or finished, and cleared the mark
        if any(folder.glob(".evalsheet/batches/*.json")):
            from evalsheet.runs.batching import discard_older_batches

            discard_older_batches(plan, calls)
        if plan.inputs.settings.no_cache:
            forget_cached(plan, calls, setup.out)
            if plan.servers:
                forget_samples(calls.store)
        yield


@contextmanager
def set_up(
    folder: Path, flags: Mapping[str, object], table: Table | None = None
) -> Iterator[Setup]:
    """Gives a Setup that is validated and ready to run. A `table` stands in for the sheet."""
    folder = folder.resolve()
    with validated(folder, read_keys(folder), flags, table=table) as setup:
        inputs, settings = setup.plan.inputs, setup.plan.inputs.settings
        if not setup.partial:  # or else the gate would refuse it, after it was paid for
            any_repeat = settings.dry_run or "repeat" in flags
            require_possible_metrics(inputs, settings.min_metric, any_repeat=any_repeat)
        with in_turn(setup) if setup.plan.cases and not settings.dry_run else nullcontext():
            yield setup
