"""Writing to a terminal, where text from a sheet or a model must stay text."""

import io
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import TextIO

from evalsheet.core.secrets import redact
from evalsheet.core.text import visible

_COLOURS = {
    "bold red": (
        r"^(BROKE|WORSE|BLOCK|FAIL|CRITICAL|NEW AND FAILING|DAMAGE|REMOVED|EDITED|WEAK|REFUSED)\b"
    ),
    "bold yellow": r"^(ERROR|NO VERDICT|FLAKY|GAP|DRIFT|STILL FAILING|warning)\b",
    "bold green": r"^(GO|FIXED|ACCEPTED)\b",
    "bold": r"^(Pass rate|Score): \S+",
}


def prepare() -> None:
    """Makes the streams accept any character, and sends the package's log to stderr."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    log = logging.getLogger("evalsheet")
    log.handlers, log.propagate = [_Warnings()], False


def say(lines: str | Iterable[str], stream: TextIO | None = None) -> None:
    """Prints text with its control characters made visible, in colour on a terminal."""
    stream = stream or sys.stdout
    text = visible(lines if isinstance(lines, str) else "\n".join(lines))
    if not stream.isatty():
        print(text, file=stream, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for style, words in _COLOURS.items():
        styled.highlight_regex(f"(?m){words}", style)
    Console(file=stream, soft_wrap=True).print(styled)


def say_json(value: object) -> None:
    """Prints a value as JSON on stdout."""
    print(json.dumps(value, indent=2), flush=True)


def answer(as_json: bool, facts: object, lines: str | Iterable[str]) -> None:
    """Prints a command's result: the facts under --json, and otherwise the lines."""
    if as_json:
        say_json(facts)
    else:
        say(lines)


def complain(text: str) -> None:
    """Prints text on stderr, with secrets hidden."""
    say(redact(text), sys.stderr)


class _Warnings(logging.Handler):
    """Prints each message of the log once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        """Prints the record, unless the same message has been printed."""
        if (message := record.getMessage()) not in self._said:  # many workers meet the same trouble
            self._said.add(message)
            complain(f"warning: {message}" if record.levelno >= logging.WARNING else message)


@contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and nothing elsewhere. Gives the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)


def users_output_aside() -> AbstractContextManager[object]:
    """Sends what a suite's own code prints to stderr, where it cannot spoil --json."""
    return redirect_stdout(sys.stderr)
