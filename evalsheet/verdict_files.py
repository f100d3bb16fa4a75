"""The files of `--markdown` and `--junit`, which never show an earlier verdict than the last."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.files import read_text
from evalsheet.reports import junit, markdown
from evalsheet.reports.findings import Findings
from evalsheet.secrets import redact
from evalsheet.settings import FILE, Settings
from evalsheet.store.outputs import Kind, Output, verdict_file
from evalsheet.store.page import page_in
from evalsheet.store.results import SUMMARY, outputs_in, parse_summary
from evalsheet.suite.inputs import files_of
from evalsheet.types import Json


class _Form(NamedTuple):
    report: Callable[[Findings], str]
    without_verdict: Callable[[str], str]
    unchanged: Callable[[str], str]


_FORMS: dict[Kind, _Form] = {
    "markdown": _Form(
        markdown.markdown_report, markdown.markdown_without_verdict, markdown.markdown_unchanged
    ),
    "junit": _Form(junit.junit_report, junit.junit_without_verdict, junit.junit_unchanged),
}


def _suites_files(folder: Path, keys: Json, out: str) -> list[Path]:
    ran: Json = {}
    with suppress(InputError):
        ran = parse_summary(read_text(folder / out / SUMMARY), out)["settings"]
    outputs = (*outputs_in(folder / out), page_in(folder / out))
    return [*files_of(folder, keys), *files_of(folder, ran), *(each.path for each in outputs)]


class VerdictFiles:
    """A path that is given as a flag starts from the current folder, and a key from the suite's."""

    def __init__(self, folder: Path, flags: Mapping[str, object]) -> None:
        self.outputs: list[Output] = []
        self._problems, keys = Problems(), {}
        with suppress(InputError, tomllib.TOMLDecodeError):  # a wrong key elsewhere hides no path
            keys = tomllib.loads(read_text(folder / FILE))
        out = str({**keys, **flags}.get("out", Settings.out))
        for kind in _FORMS:
            start, given = (Path(), flags) if kind in flags else (folder, keys)
            if isinstance(name := given.get(kind), str) and name:
                with self._problems:
                    self._add(
                        verdict_file((start / name).absolute(), kind),
                        name,
                        _suites_files(folder, keys, out),
                    )

    def _add(self, output: Output, name: str, taken: list[Path]) -> None:
        if any(output.path.resolve() == other.path.resolve() for other in self.outputs):
            raise InputError(f"--markdown and --junit both name {name}. Give each its own file.")
        output.require_free(taken)
        self.outputs.append(output)

    def _write(self, text: Callable[[_Form], str]) -> None:
        failure = None
        for output in self.outputs:
            try:
                output.write(text(_FORMS[output.kind]))
            except NoVerdict as error:  # the other file must still lose its old verdict
                failure = error
        if failure:
            raise failure

    def report(self, findings: Findings) -> None:
        """Writes the gate's verdict."""
        self._write(lambda form: form.report(findings))

    def no_verdict(self, why: str) -> None:
        """Writes NO VERDICT, and its cause."""
        self._write(lambda form: form.without_verdict(redact(why)))

    def unchanged(self, why: str) -> None:
        """Writes GO for a change that the suite cannot see."""
        self._write(lambda form: form.unchanged(why))

    @contextmanager
    def pending(self, command: str) -> Iterator[None]:
        """Writes NO VERDICT first, so that not even a kill leaves an earlier GO in place."""
        self.no_verdict(f"evalsheet {command} stopped before it finished. See its output.")
        try:
            self._problems.raise_if_any()
            yield
        except (InputError, NoVerdict) as error:
            with suppress(NoVerdict):
                self.no_verdict(str(error))
            raise
