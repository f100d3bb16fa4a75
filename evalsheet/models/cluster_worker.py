"""What runs on a Dask worker: it connects to an endpoint once for a run, and answers calls."""

import logging
import pickle
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from evalsheet.core.records import Attachment, Model, Reply, Request
from evalsheet.core.secrets import find_in_environment, hide_secrets, redact
from evalsheet.errors import InputError
from evalsheet.models import connecting
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed

FORMAT = 6  # the version of the messages, and of the classes that are pickled in them
_IDLE_SECONDS = 300  # before disconnecting, since a command that was killed cannot ask for that


@dataclass(frozen=True)
class Deployment:
    """All that a worker needs. Paths are relative strings, since it may run another system."""

    endpoint: Mapping[str, Any]  # the fields of the Endpoint that hold no path
    folder: str
    import_path: Sequence[str]
    files: Mapping[str, bytes]


@dataclass
class Response:
    """What a worker sends back."""

    # None asks for the deployment. A dict holds a `python:` model's keywords, once it has loaded.
    outcome: Reply | dict[str, bool] | CallFailed | InputError | None
    # The newly imported files, by their names in the deployment or else their paths on the worker.
    imported: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class _Connection(logging.Handler):
    """It is a log handler too, so that the adapter's warnings reach the user."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(logging.WARNING)
        self._deployment, self._opening = deployment, threading.Lock()
        self._model: Model | None = None
        self._root = Path(tempfile.mkdtemp(prefix="evalsheet-")).resolve()
        self._names: dict[str, str] = {}
        self._warnings: dict[str, None] = {}
        self.closed = threading.Event()
        self.calls_in_flight, self.last_used = 0, time.monotonic()
        logging.getLogger("evalsheet").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings[redact(record.getMessage())] = None

    def _open(self) -> Model:
        with self._opening:
            if self.closed.is_set():
                raise CallFailed("the run is over", "fatal")
            if self._model is None:
                sent, root = self._deployment, self._root
                (root / sent.folder).mkdir(parents=True, exist_ok=True)
                for name, content in sent.files.items():
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(content)
                    self._names[str(root / name)] = name
                find_in_environment()  # only this worker knows its own keys, so it hides them
                import_path = [str(root / entry) for entry in sent.import_path]
                self._model = connecting.connect(
                    Endpoint(**sent.endpoint, folder=root / sent.folder, import_path=import_path)
                )
            return self._model

    def _with_local_files(self, request: Request) -> Request:
        """A function takes paths, and this machine may not have the suite's files."""

        def saved(file: Attachment) -> Attachment:
            path = self._root / ".files" / file.digest / PurePosixPath(file.name).name
            with self._opening:
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(file.content or b"")
            return replace(file, path=str(path))

        history = (replace(turn, files=tuple(map(saved, turn.files))) for turn in request.history)
        return replace(request, history=tuple(history), files=tuple(map(saved, request.files)))

    def answer(self, request: Request | None, known: Collection[str]) -> Response:
        """`known` names the imported files that the command has been told of."""
        response = Response(None)
        try:
            model = self._open()
            keywords = dict(getattr(model, "keywords", {}))
            response.outcome = keywords
            if request:
                sent = self._with_local_files(request) if "files" in keywords else request
                response.outcome = hide_secrets(model(sent))
        except (CallFailed, InputError) as failure:  # if raised, Dask would log the prompt
            response.outcome = failure
        except Exception as error:
            response.outcome = CallFailed(f"{type(error).__name__}: {error}")
        for path, source in dict(getattr(self._model, "imported", {})).items():
            if (name := self._names.get(path) or Path(path).as_posix()) not in known:
                response.imported[name] = source
        response.warnings = list(self._warnings)
        return response

    def _kill_loading_function(self) -> None:
        """Until a function has loaded, there is no model that could stop its process."""
        psutil = import_module("psutil")  # Dask needs it too
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if any(argument.startswith(str(self._root)) for argument in child.cmdline()):
                    child.kill()

    def disconnect(self) -> None:
        self.closed.set()
        logging.getLogger("evalsheet").removeHandler(self)
        while not self._opening.acquire(timeout=0.1):
            self._kill_loading_function()
        try:
            if self._model:
                connecting.disconnect(self._model)
            shutil.rmtree(self._root, ignore_errors=True)
        finally:
            self._opening.release()


# Each run uses a new name, so it never gets the code that an earlier run loaded.
_connections: dict[str, _Connection] = {}
_released: deque[str] = deque(maxlen=1000)  # after Ctrl-C, their calls may still be queued
_lock = threading.Lock()


def _close_when_idle(name: str, connection: _Connection) -> None:
    while not connection.closed.wait(_IDLE_SECONDS / 5):
        with _lock:
            idle = time.monotonic() - connection.last_used > _IDLE_SECONDS
            if connection.calls_in_flight or not idle:
                continue
            _connections.pop(name, None)
        connection.disconnect()


def _answer(
    name: str, deployment: Deployment | None, request: Request | None, known: Collection[str]
) -> Response:
    with _lock:
        if not (connection := _connections.get(name)):
            if deployment is None or name in _released:
                return Response(None)
            connection = _connections[name] = _Connection(deployment)
            threading.Thread(target=_close_when_idle, args=(name, connection), daemon=True).start()
        connection.calls_in_flight += 1
    try:
        return connection.answer(request, known)
    finally:
        with _lock:
            connection.calls_in_flight -= 1
            connection.last_used = time.monotonic()


def serve(their_format: int, message: bytes) -> bytes:
    """Answers one pickled message from a command."""
    if their_format != FORMAT:
        raise ImportError("its evalsheet is another release")
    return pickle.dumps(_answer(*pickle.loads(message)))


def release(name: str) -> None:
    """Closes a run's connection, on a thread: Dask runs this on the worker's event loop."""
    with _lock:
        _released.append(name)
        if connection := _connections.pop(name, None):
            threading.Thread(target=connection.disconnect).start()
