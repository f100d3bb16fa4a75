"""`exec:COMMAND`: any program, run once for each case, with the prompt as its standard input."""

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

from evalsheet.core import limits
from evalsheet.core.records import Reply, Request
from evalsheet.errors import InputError
from evalsheet.models.adapters.function import kill_group
from evalsheet.models.adapters.service import Body
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, timed_out
from evalsheet.models.replies import TOO_LONG
from evalsheet.models.streams import reply_in

if TYPE_CHECKING:
    from evalsheet.models.relay.lanes import Relay

_SHELL_SYNTAX = {"|", "||", "&&", "&", ";", "<", ">", ">>", "2>", "2>&1"}
_SHOWN_BYTES = 600  # of the end of stderr
_MOST_LOG_BYTES = 10 * limits.REPLY_BYTES


def _arguments(endpoint: Endpoint) -> list[str]:
    try:
        program, *others = shlex.split(endpoint.model)
    except ValueError as error:
        raise InputError(f"{endpoint.name} cannot be split into words: {error}.") from None
    if _SHELL_SYNTAX.intersection(others) or "=" in program:
        raise InputError(f"{endpoint.name} is run with no shell. Put it in a script, or in sh -c.")
    if not (
        found := shutil.which(endpoint.folder / program if os.path.dirname(program) else program)
    ):
        raise InputError(
            f"{endpoint.name}: there is no program {program} that may be run. A path starts from "
            "the suite's folder, and a script needs its interpreter, as in 'exec:node app.mjs'."
        )
    return [_at_old_commit(word, endpoint.moved) for word in (str(found), *others)]


def _at_old_commit(word: str, moved: tuple[str, str] | None) -> str:
    """An absolute path into the working tree would run the new code as the old version."""
    if moved and word.startswith(moved[0] + os.sep):
        there = moved[1] + word.removeprefix(moved[0])
        return there if os.path.exists(there) else word
    return word


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


class CommandModel:
    """Runs the user's program. Its standard output is the reply."""

    def __init__(self, endpoint: Endpoint, relay: "Relay | None" = None) -> None:
        self._endpoint, self._relay, self._arguments = endpoint, relay, _arguments(endpoint)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._body: Body | None = None
        self._closed = False

    def __call__(self, request: Request) -> Reply:
        sent = request.prompt
        if self._endpoint.body:
            self._body = self._body or Body(self._endpoint.body, request.cells)
            sent = self._body.fill(request)
        if not self._relay:
            return self._run(sent, os.environ)
        with self._relay.lane() as lane:
            return lane.attempt(request, lambda: self._run(sent, lane.environment))

    def _run(self, sent: str, environment: Mapping[str, str]) -> Reply:
        # Files, because a pipe stays open for as long as anything that the program started.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(sent.encode())
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    self._arguments,
                    cwd=self._endpoint.folder,
                    env=environment,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,  # so that what it starts can be stopped with it
                )
            except OSError as error:
                raise CallFailed(f"{self._endpoint.name} cannot start: {error}", "fatal") from None
            if status := self._wait(process, stdout, stderr):
                stderr.seek(max(0, _size(stderr) - _SHOWN_BYTES))
                said = stderr.read().decode(errors="replace").strip()
                raise CallFailed(f"the command ended with exit {status}: {said or 'no message'}")
            stdout.seek(0)
            try:
                text = stdout.read(limits.REPLY_BYTES).decode("utf-8-sig")
            except UnicodeDecodeError:
                raise CallFailed(f"{self._endpoint.name} answered, but not in UTF-8") from None
        return reply_in(text, {}, self._endpoint.answer)

    def _wait(self, process: "subprocess.Popen[bytes]", out: IO[bytes], log: IO[bytes]) -> int:
        self._running.add(process)
        give_up = time.monotonic() + self._endpoint.timeout
        try:
            while not self._closed and (left := give_up - time.monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(min(left, 0.05))
                if _size(out) > limits.REPLY_BYTES:
                    raise CallFailed(TOO_LONG)
                if _size(log) > _MOST_LOG_BYTES:
                    raise CallFailed("the command wrote over 100 MB to stderr")
                if process.returncode is not None:
                    return process.returncode
            raise timed_out(self._endpoint.timeout)
        finally:
            kill_group(process)
            self._running.discard(process)

    def close(self) -> None:
        """Stops the programs that are running."""
        self._closed = True
        for process in list(self._running):
            kill_group(process)
