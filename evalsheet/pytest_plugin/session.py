"""The tests that `--evalsheet` adds to a pytest session, their summary and the exit code."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pytest

from evalsheet.cli import exits
from evalsheet.core.records import Case
from evalsheet.core.text import visible
from evalsheet.errors import InputError
from evalsheet.settings import merge, read_keys
from evalsheet.sheet.cases import REQUIRED, CaseReader, find_sheet, require_columns
from evalsheet.sheet.table import read_table

if TYPE_CHECKING:
    from evalsheet.pytest_plugin.outcomes import Kind, Outcomes

_OF_THE_GATE: "dict[int, Kind]" = {exits.OK: "passed", exits.BLOCKED: "failed"}
_NOT_RUN = (
    exits.NO_VERDICT,
    "No verdict: none of this suite's tests ran. Select one of them, or leave out its --evalsheet.",
)


def _read_sheet(folder: Path) -> tuple[Path, Sequence[Case]]:
    """The sheet and its cases, running none of the suite's code. The gate reports a bad sheet."""
    with suppress(InputError):
        settings = merge(read_keys(folder), {})
        sheet = find_sheet(folder, settings.tests)
        require_columns(table := read_table(sheet, REQUIRED, settings.encoding))
        reader = CaseReader(table, lambda check: check)
        return sheet, reader.read()
    return folder, ()


class Suite(pytest.Collector):
    """A suite's folder, as a node of the test tree."""

    def __init__(self, *, run: Callable[[Path], "Outcomes"], **node: Any) -> None:
        super().__init__(**node)
        self._run, self.sheet = run, self.path

    @cached_property
    def outcomes(self) -> "Outcomes":
        """Runs the suite when a test first needs it."""
        return self._run(self.path)

    def collect(self) -> Iterator[pytest.Item]:
        """A test for each case, and one for the gate."""
        self.sheet, cases = _read_sheet(self.path)
        named = {f"case[{visible(case.id)}]": case for case in cases}
        for name, case in {**named, "gate": None}.items():
            # The id that pytest would derive does not equal the one that it reads back for --lf.
            nodeid = f"{self.nodeid}::{name}"
            yield Test.from_parent(self, name=name, nodeid=nodeid, suite=self, case=case)


class Test(pytest.Item):
    """One case, or with no case the gate."""

    def __init__(self, *, suite: Suite, case: Case | None, **node: Any) -> None:
        super().__init__(**node)
        self.suite, self.case = suite, case
        self.outcome: tuple[Kind, str] | None = None
        self.add_marker("evalsheet")
        self.extra_keyword_matches.update([case.category] if case and case.category else [])

    def setup(self) -> None:
        """Finds the outcome. An error is raised here, so that pytest does not call it a failure."""
        if self.config.getoption("setuponly", False):
            return
        found = self.suite.outcomes
        if self.case:
            self.outcome = found["cases"].get(self.case.id, ("skipped", "the suite did not run"))
        else:
            self.outcome = _OF_THE_GATE.get(found["code"], "error"), found["text"]
        if self.outcome[0] == "error":
            pytest.fail(self.outcome[1], pytrace=False)

    def runtest(self) -> None:
        """Passes, fails or skips, as the outcome says."""
        assert self.outcome
        kind, why = self.outcome
        if kind == "skipped":
            pytest.skip(why)
        if kind == "xfailed":
            pytest.xfail(why)  # it returns under --runxfail
        if kind != "passed":
            pytest.fail(why, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """The test's place: its row of the sheet."""
        line = self.case.row - 1 if self.case else 0
        return self.suite.sheet, line, f"{self.name} in {self.suite.path.name}/"


class Suites:
    """The plug-in's hooks. Under pytest-xdist, each worker has one, as has the main process."""

    def __init__(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "evalsheet: a case or the gate of an --evalsheet suite")
        names, start = config.getoption("evalsheet"), config.invocation_params.dir
        if missing := [name for name in names if not (start / name).is_dir()]:
            raise pytest.UsageError(f"--evalsheet: there is no folder {missing[0]}.")
        folders, root = ((start / name).resolve() for name in names), config.rootpath.resolve()
        self._folders = {Path(os.path.relpath(each, root)).as_posix(): each for each in folders}
        self._is_setup_only = config.getoption("setuponly", False)
        self._against = config.getoption("evalsheet_against")
        self._shared: str = getattr(config, "workerinput", {}).get("evalsheet", "")
        if not self._shared:
            scratch = TemporaryDirectory(prefix="evalsheet-", ignore_cleanup_errors=True)
            config.add_cleanup(scratch.cleanup)
            self._shared = scratch.name
        self._gates: dict[str, tuple[int, str]] = {}  # by suite: the exit code, and what it printed
        self._sent: set[Suite] = set()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tells an xdist worker where the outcomes are shared."""
        node.workerinput["evalsheet"] = self._shared

    def _run(self, folder: Path) -> "Outcomes":
        from evalsheet.pytest_plugin.outcomes import outcomes_of

        return outcomes_of(folder, self._against, Path(self._shared))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Adds the suites to what the session collects."""
        report = (yield).get_result()
        if isinstance(collector, pytest.Session):
            for name, folder in self._folders.items():
                node: dict[str, Any] = {"name": name, "nodeid": name, "path": folder}
                report.result.append(Suite.from_parent(collector, run=self._run, **node))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Attaches each suite's verdict to one report, with which it travels from a worker."""
        report = (yield).get_result()
        if not (isinstance(item, Test) and item.outcome):
            return
        found, (kind, why) = item.suite.outcomes, item.outcome
        if kind == "skipped" and report.skipped:  # its place is the row, and not this file
            report.longrepr = str(item.suite.sheet), item.reportinfo()[1] + 1, why
        if item.suite not in self._sent:
            self._sent.add(item.suite)
            lines = [*(f"warning: {each}" for each in found["warnings"]), found["text"]]
            report.evalsheet_gate = item.suite.name, found["code"], "\n".join(lines)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Notes each verdict. Once any test has run, every suite needs one."""
        if not (self._gates or self._is_setup_only):
            self._gates = dict.fromkeys(self._folders, _NOT_RUN)
        if gate := getattr(report, "evalsheet_gate", None):
            name, code, text = gate
            self._gates[name] = code, text

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Prints each suite's verdict."""
        for name, (code, text) in self._gates.items():
            terminalreporter.section(f"evalsheet {name}", red=code != exits.OK)
            terminalreporter.line(text)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Raises the session's exit code to that of the worst gate."""
        # A worker that exits with 2 would be taken for interrupted, and stop the others.
        if hasattr(session.config, "workerinput"):
            return
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and session.shouldfail:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist ends -x by interrupting
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            # Under -x, the session reports the failure that kept a suite from running.
            gates = (g for g in self._gates.values() if g != _NOT_RUN or not session.testsfailed)
            session.exitstatus = max([session.exitstatus, *(code for code, _ in gates)])
