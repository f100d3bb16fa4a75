"""`python:FILE:FUNCTION`. It runs in child processes, since only a process can be stopped."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evalsheet.core import limits
from evalsheet.core.records import Json, Reply, Request
from evalsheet.errors import InputError
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, timed_out
from evalsheet.models.replies import TOO_LONG, make_reply
from evalsheet.usercode import calling
from evalsheet.usercode.tracing import Sources, Touch

if TYPE_CHECKING:
    from evalsheet.models.relay.lanes import Lane, Relay

_LOAD_SECONDS = 120  # an application may load a large model; that is not one case's time
_LONGEST_LINE = 6 * limits.REPLY_BYTES + 100  # JSON writes a character in at most six


def locate(folder: Path, target: str) -> tuple[Path, str]:
    """The file and the function's name in `FILE:FUNCTION`. Raises InputError."""
    file, _, function = target.rpartition(":")
    if not file or not function.isidentifier():
        raise InputError(f"python:{target} must name a file and a function: python:app.py:answer.")
    if not (folder / file).is_file():
        raise InputError(f"python:{target}: there is no file {file} in the suite's folder.")
    return (folder / file).resolve(), function


def call_of(request: Request, keywords: Collection[str]) -> Json:
    """The arguments for a user's function: its `first`, and those that it has `named`."""
    messages = [{"role": turn.role, "content": turn.text} for turn in request.messages]
    ours = {"messages": messages, "files": [file.path for file in request.all_files]}
    named = {name: value for name, value in ours.items() if name in keywords}
    first = messages if request.conversation else request.prompt
    return {"first": first, "named": named | dict(request.cells)}


def reply_of(answer: Json) -> Reply:
    """The reply in a function's `text`. Raises CallFailed for its `error`."""
    if "error" in answer:
        raise CallFailed(answer["error"][:2000])
    if len(answer["text"].encode(errors="replace")) > limits.REPLY_BYTES:
        raise CallFailed(TOO_LONG)
    return make_reply(answer["text"])


def kill_group(process: "subprocess.Popen[bytes]") -> int:
    """Stops a process that leads its own session, and all that it started. Gives its exit code."""
    with suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(OSError):
        process.kill()
    return process.wait()


class _Child:
    def __init__(self, endpoint: Endpoint, lane: "Lane | None") -> None:
        self.lane = lane
        file, function = locate(endpoint.folder, endpoint.model)
        program = Path(calling.__file__).with_name("child.py")
        paths = json.dumps([list(endpoint.import_path), endpoint.moved])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", str(program), str(file), function, paths],
            cwd=endpoint.folder,
            env=lane.environment if lane else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # so that what it starts can be stopped with it
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while line := pipe.readline(_LONGEST_LINE):
                self._lines.put(line)
        self._lines.put(b"")

    def ask(self, message: Json | None, seconds: float) -> Json:
        """Raises CallFailed, after which this child is gone."""
        assert self._process.stdin
        if message is not None:
            with suppress(OSError, ValueError):  # if it has died, its exit status says more
                self._process.stdin.write(json.dumps(message).encode() + b"\n")
                self._process.stdin.flush()
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            self.kill()
            raise timed_out(seconds) from None
        if not line.endswith(b"\n"):
            status = self.kill()
            raise CallFailed(
                TOO_LONG if line else f"the function ended its process (exit {status})"
            )
        return dict(json.loads(line))

    def kill(self) -> int:
        if self._process.returncode is None:
            kill_group(self._process)
        if self.lane:
            self.lane.close()
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        return self._process.wait()


class FunctionModel:
    """Asks a user's function. It keeps one child process for each call in flight."""

    def __init__(self, endpoint: Endpoint, relay: "Relay | None" = None) -> None:
        self._endpoint, self._relay = endpoint, relay
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        self._children: set[_Child] = set()
        self._closed = False
        self.imported: Sources = {}
        self.touches: set[Touch] = set()
        # The parameters after the prompt, and whether each is required.
        self.keywords: dict[str, bool] = {}
        try:
            self._idle.put(self._start())
        except CallFailed as failure:
            raise InputError(f"{endpoint.name} failed to load: {failure}") from None

    def _ask(self, child: _Child, message: Json | None, seconds: float) -> Json:
        answer = child.ask(message, seconds)
        self.touches.update([Touch(*touch) for touch in answer["touches"]])
        for path in set(answer["imported"]) - self.imported.keys():
            with suppress(OSError):  # the application made the file, and has removed it
                self.imported[path] = Path(path).read_bytes()
        return answer

    def _start(self) -> _Child:
        child = _Child(self._endpoint, self._relay.lane() if self._relay else None)
        self._children.add(child)
        if self._closed:  # by Ctrl-C, while this one was starting
            child.kill()
        loaded = self._ask(child, None, max(_LOAD_SECONDS, self._endpoint.timeout))
        if "error" in loaded:
            child.kill()
            raise (child.lane.refusal if child.lane else None) or CallFailed(loaded["error"])
        self.keywords = loaded["keywords"]
        return child

    def __call__(self, request: Request) -> Reply:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = self._start()
        is_alive = False

        def run() -> Reply:
            nonlocal is_alive
            started = time.monotonic()  # only now, as loading the application is no case's latency
            answer = self._ask(child, call_of(request, self.keywords), self._endpoint.timeout)
            is_alive = True
            return replace(reply_of(answer), seconds=time.monotonic() - started)

        try:
            return child.lane.attempt(request, run) if child.lane else run()
        finally:
            if is_alive:
                self._idle.put(child)

    def close(self) -> None:
        """Stops the child processes."""
        self._closed = True
        for child in list(self._children):
            child.kill()
