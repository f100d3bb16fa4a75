"""Exit codes, Ctrl-C and crashes, alike for every command. A crash is never 0 or 1."""

import argparse
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from evalsheet.cli import terminal
from evalsheet.core import hints
from evalsheet.core.secrets import redact
from evalsheet.errors import InputError, NoVerdict

OK, BLOCKED, BAD_INPUT, NO_VERDICT, INTERRUPTED = 0, 1, 2, 3, 130
OF_VERDICTS = {"GO": OK, "BLOCK": BLOCKED, "ERROR": NO_VERDICT}
_SECONDS_TO_STOP = 1.2  # replies that arrive meanwhile are still stored
_MOST_PROBLEMS = 200


def _leave_interrupted() -> NoReturn:
    cursor = b"\x1b[?25h" if os.isatty(2) else b""  # the progress bar hides it
    advice = b"What an API has answered is in the cache: to go on, run again without --no-cache."
    with suppress(OSError):  # after SIGHUP there may be no terminal
        os.write(2, cursor + b"\nInterrupted. " + advice + b"\n")
    os._exit(INTERRUPTED)  # an orderly exit would wait for every call in flight


def _handle_stop_signals(handler: Callable[..., None]) -> None:
    """CI stops a job with SIGTERM or SIGHUP. Under nohup, SIGHUP stays ignored."""
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def _on_interrupt(*_: object) -> None:
    _handle_stop_signals(lambda *_: _leave_interrupted())
    timer = threading.Timer(_SECONDS_TO_STOP, _leave_interrupted)
    timer.daemon = True
    timer.start()
    if calls := sys.modules.get("evalsheet.models.calls"):
        getattr(calls, "interrupt_all", lambda: None)()
    raise KeyboardInterrupt


def _report(error: BaseException, as_json: bool) -> int:
    """Prints the error, and gives its exit code."""
    if isinstance(error, ModuleNotFoundError) and "evalsheet" not in str(error):
        error = InputError(f"{error}. In a clone of evalsheet, run: python -m pip install .")
    if isinstance(error, InputError):
        code, lines = BAD_INPUT, list(error.problems[:_MOST_PROBLEMS])
        if more := len(error.problems) - len(lines):
            lines.append(f"and {more:,} more problems")
    elif isinstance(error, NoVerdict):
        code, lines = NO_VERDICT, [str(error)]
    elif isinstance(error, MemoryError):
        code, lines = NO_VERDICT, ["Out of memory. Split the sheet into smaller suites."]
    else:
        trace = "".join(traceback.format_exception(error))
        code, lines = NO_VERDICT, [f"{trace}evalsheet crashed."]
    terminal.complain("\n".join(lines))
    if as_json:
        terminal.say_json({"error": redact("\n".join(lines))})
    return code


def conclude(
    execute: Callable[[argparse.Namespace], int], arguments: argparse.Namespace
) -> NoReturn:
    """Runs a command and exits with its code, or with that of the error or signal that ends it."""
    terminal.prepare()
    # A run makes many lasting objects and few cycles. A `python:` model has a process of its own.
    gc.set_threshold(50_000, 20, 100)
    hints.remember(getattr(arguments, "suite", Path()), vars(arguments))
    _handle_stop_signals(_on_interrupt)
    try:
        code = execute(arguments)
    except KeyboardInterrupt:
        _leave_interrupted()
    except BrokenPipeError:  # as under `| head`: the verdict was not delivered
        os._exit(NO_VERDICT)
    except (Exception, SystemExit) as error:
        code = _report(error, getattr(arguments, "json", False))
    sys.exit(code)
