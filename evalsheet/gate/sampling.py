"""Fetches the gate's fresh samples, past the cached replies and under the last run's caps."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from functools import cached_property

from evalsheet.core.records import Attempt, Case, Check, Job, deciding
from evalsheet.core.text import clip, digest
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.evidence import Draw, NoControl
from evalsheet.gate.last_run import LastRun
from evalsheet.gate.old_version import control_plan, control_server, require_askable
from evalsheet.gate.pairing import Pairing
from evalsheet.models.calls import INTERRUPTED, Calls, Shared
from evalsheet.models.providers import parse_spec
from evalsheet.models.spend import CAP_REACHED
from evalsheet.runs import fingerprints
from evalsheet.runs.plan import Plan, make_plan
from evalsheet.runs.suite import attempt
from evalsheet.settings import FILE, OF_CHOOSING, Settings, flag, merge
from evalsheet.store.cache import Store
from evalsheet.store.samples import keep_sample, read_sample
from evalsheet.usercode import environment

_OF_ONE_RUN = ("record", *OF_CHOOSING, "batch", "out")


class NotAsked(NoVerdict):
    """A sample is wanted that is not stored, by a command that may not or cannot fetch it."""


def _settings_of_last_run(last: LastRun) -> Settings:
    given = {k: v for k, v in (last.run_flags or {}).items() if k not in _OF_ONE_RUN}
    if lost := [name for name, value in given.items() if value is None]:
        raise InputError(f"The gate cannot repeat {flag(lost[0])}: put its URL in {FILE}.")
    then = last.run.summary["settings"]
    settings = merge(then | last.keys | given, last.flags)
    settings = settings if "judge" in then else replace(settings, judge="")
    settings = settings if "embedder" in then else replace(settings, embedder="")
    settings = replace(settings, replay="")  # the results are live, so --record overruled it
    # Samples of another model or prompt must never excuse a drop.
    now = fingerprints.tracked_settings(last.folder, settings)
    other = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    if other and last.run_flags is None:
        raise InputError(
            "The gate cannot repeat these results: they were made elsewhere, with another "
            f"{flag(other[0])} than {FILE} has. Run the suite here first."
        )
    return replace(settings, only=(), repeat=1, batch=False)


class Sampler:
    """The `Source` of real samples.

    Nothing is loaded or connected until a sample is wanted that is not stored.
    """

    def __init__(self, last: LastRun, pairing: Pairing, held: ExitStack) -> None:
        self._last, self._held = last, held
        self._results, self._baseline = pairing.after, pairing.before
        self._cases = {case.id: case for case in self._results.cases}
        self._old_answered = False

    @cached_property
    def _new_key(self) -> str:
        """An application may change in ways that nothing shows, so its samples last for one run."""
        last, results, summary = self._last, self._results, self._last.run.summary
        asked = (results.model, summary["judge"] or "", last.settings.control)
        is_known = results.servers and not any(parse_spec(s).provider.is_application for s in asked)
        run = None if is_known else [last.journal.written_at, digest(summary)]
        settings = {name: value for name, value in summary["settings"].items() if name != "repeat"}
        return digest([results.subject, results.servers, results.grading, settings, run])

    @cached_property
    def _old_key(self) -> str:
        last, baseline, control = self._last, self._baseline, self._last.settings.control
        code: list[object] = []
        if parse_spec(control or baseline.model).provider.is_process:
            code.append(last.reference and last.reference.commit)
            with suppress(InputError):  # its file may be only at REF
                code.append(
                    fingerprints.model_files(last.folder, Settings(model=control or "fake"))
                )
        version = baseline.version and asdict(baseline.version)
        return digest([self._new_key, version, control, code, self.old_server()])

    def _key(self, draw: Draw) -> object:
        case = self._case(draw)
        version, columns = self._new_key, {*self._last.run.summary["test_columns"]}
        if draw.side == "old":
            old = self._baseline.entries.get(draw.id)
            version, columns = self._old_key, {*columns, *(old.test.cells if old else ())}
        return version, fingerprints.of_tests([case], sorted(columns)), draw.number

    @cached_property
    def _store(self) -> Store:
        return self._held.enter_context(closing(Shared(self._last.folder, Settings()))).store

    @cached_property
    def _calls(self) -> Calls:
        last = self._last
        if parse_spec(self._results.model).provider.kind == "callable":
            from evalsheet.runs.callable_runs import callable_of, in_use

            if not (model := callable_of(last.folder, last.settings.out, last.run)):
                raise NotAsked(
                    f"{self._results.model} has to be asked again, and only the program that ran "
                    "it can do that. Call evalsheet.regress() there."
                )
            self._held.enter_context(in_use(last.folder, model))
        calls = Calls(last.folder, _settings_of_last_run(last), use_cache=False)
        self._held.enter_context(calls)
        self._held.callback(lambda: last.spend.update(calls.spend()))
        return calls

    @cached_property
    def _new_plan(self) -> Plan:
        plan = make_plan(self._last.folder, self._calls.settings, self._calls)
        plan.no_key.raise_if_any()
        if not self._results.servers.items() <= plan.servers.items():
            raise InputError(
                "The gate cannot repeat these results: they came from another server, or were sent "
                "other headers. Set the same variables as for the run."
            )
        return plan

    @cached_property
    def _old_plan(self) -> Plan:
        last, versions = self._last, (self._results, self._baseline)
        plan = control_plan(self._new_plan, self._calls, *versions, last.settings, last.reference)
        return self._held.enter_context(plan)

    def _case(self, draw: Draw) -> Case:
        """A cell that only the old version reads is free to change, so it gets the baseline's."""
        case, old = self._cases[draw.id], self._baseline.entries.get(draw.id)
        if draw.side == "new" or old is None:
            return case
        read_now = self._results.entries[draw.id].test.cells
        then = {name: text for name, text in old.test.cells.items() if name not in read_now}
        return replace(case, cells={**case.cells, **then})

    def old_server(self) -> str:
        """A fingerprint of the old version's server, if it is the baseline's API."""
        last, versions = self._last, (self._results, self._baseline)
        if not self._results.servers:
            return ""
        with environment.of_suite(last.folder):
            now = _settings_of_last_run(last)
            return control_server(last.folder, now, *versions, last.settings.control)

    def missing(self, draws: Sequence[Draw]) -> list[Draw]:
        """The draws that are not stored, and would have to be paid for."""
        return [draw for draw in draws if self._stored(draw) is None]

    def _stored(self, draw: Draw) -> frozenset[Check] | None:
        return read_sample(self._store, self._key(draw))

    def failed_checks(self, draws: Sequence[Draw]) -> list[frozenset[Check]]:
        """The checks that each sample did not pass. It fetches those that are not stored."""
        last, no_control = self._last, self._last.gated.no_control
        if any(draw.side == "old" for draw in draws):
            require_askable(self._baseline, last.settings, last.reference)
            if self._old_key in no_control:
                raise NoControl(no_control[self._old_key])
        if wanted := self.missing(draws):
            if not last.may_call:
                raise NotAsked
            try:
                self._fetch(wanted)
            except NoControl as why:
                no_control[self._old_key] = str(why)
                raise
        return [self._stored(draw) or frozenset() for draw in draws]

    def _fetch(self, draws: list[Draw]) -> None:
        """Raises NoVerdict unless each is stored afterwards."""
        plans = {"new": self._new_plan}
        if any(draw.side == "old" for draw in draws):
            plans["old"] = self._old_plan

        def ask(draw: Draw) -> Attempt:
            with self._calls.workers.job():
                done = attempt(plans[draw.side], Job(self._case(draw), draw.number))
            # Old code that raises, as on a case that is new to it, has not passed.
            is_old_code = draw.side == "old" and plans["old"].endpoint.provider.is_process
            if done.status != "error" or (is_old_code and not (done.reply or _was_stopped(done))):
                failed = (o.check for o in done.outcomes if o.status not in ("pass", "unscored"))
                keep_sample(self._store, self._key(draw), failed)
            return done

        if draws[0].side == "old" and not self._old_answered:
            self._old_answered, first = True, draws.pop(0)
            if (done := ask(first)) and self._stored(first) is None:
                raise self._without_old_version(done)
        with ThreadPoolExecutor(self._calls.workers.threads) as pool:
            attempts = list(pool.map(ask, draws))
        for draw, done in zip(draws, attempts, strict=True):
            if self._stored(draw) is None:
                raise _no_verdict(done, draw.side)

    def _without_old_version(self, first: Attempt) -> NoControl | NoVerdict:
        """A model that was retired leaves the baseline's record. Any other failure is an outage."""
        is_same_model = self._old_plan.endpoint.identity == self._new_plan.endpoint.identity
        if first.reply or _was_stopped(first) or self._last.settings.control or is_same_model:
            return _no_verdict(first, "old")
        self._calls.halt.clear()
        return NoControl(f"it does not answer ({clip(deciding(first.outcomes).reason, 200)})")


def _was_stopped(done: Attempt) -> bool:
    return deciding(done.outcomes).reason.startswith((CAP_REACHED, INTERRUPTED))


def _no_verdict(done: Attempt, side: str) -> NoVerdict:
    reason = next(o.reason for o in done.outcomes if o.status == "error")
    version = " of the old version" if side == "old" else ""
    return NoVerdict(f"No verdict: {done.job.case.id} could not be asked again{version}: {reason}")
