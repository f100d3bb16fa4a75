"""`--cluster`: a model whose calls are made by the workers of a Dask cluster."""

import asyncio
import json
import logging
import pickle
import posixpath
import re
import subprocess
import sys
import time
import uuid
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from pathlib import Path, PurePath
from typing import Any

from evalsheet.core.records import Reply, Request
from evalsheet.core.text import clip
from evalsheet.errors import InputError
from evalsheet.models.adapters.function import locate
from evalsheet.models.cluster_worker import FORMAT, Deployment, Response, release
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.usercode.sources import local_modules
from evalsheet.usercode.tracing import Sources, is_users_file

log = logging.getLogger("evalsheet")

_CONNECT_SECONDS = 3
_SECONDS_WITHOUT_WORKERS = 30  # long enough for a lost worker to restart
_LONGEST_POLL = 30


def portable_name(path: PurePath) -> str:
    """An absolute path as a relative one with slashes, which any system can put in a folder."""
    return "/".join([*re.findall(r"\w+", path.anchor), *path.parts[1:]])


def _import_path(folder: Path) -> list[Path]:
    """The user's folders that PYTHONPATH or `pip install -e` would give a local function."""
    code = "import json, sys; print(json.dumps(sys.path))"
    ran = subprocess.run([sys.executable, "-P", "-c", code], cwd=folder, capture_output=True)
    entries = json.loads(ran.stdout.splitlines()[-1]) if ran.returncode == 0 else []
    folders = [(folder / entry).resolve() for entry in entries if is_users_file(entry)]
    return [found for found in folders if found.is_dir()]


class Shipped:
    """A function's files, ready to be sent to a worker.

    The files keep their whole paths under the worker's folder, so that `..` still works.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        settings = {f.name: getattr(endpoint, f.name) for f in fields(endpoint)}
        del settings["folder"], settings["import_path"]
        self._paths: dict[str, Path] = {}
        self._import_path: list[Path] = []
        folder = ""
        if endpoint.provider.kind == "function":
            file, function = locate(endpoint.folder, endpoint.model)
            self._find_files(file, endpoint.folder.resolve())
            folder = portable_name(endpoint.folder.resolve())
            relative = posixpath.relpath(f"/{portable_name(file)}", f"/{folder}")
            settings["model"] = f"{relative}:{function}"
        files = {name: path.read_bytes() for name, path in self._paths.items()}
        import_path = [portable_name(entry) for entry in self._import_path]
        self.deployment = Deployment(settings, folder, import_path, files)

    def _find_files(self, file: Path, folder: Path) -> None:
        packages = [init for parent in file.parents if (init := parent / "__init__.py").exists()]
        self._import_path = _import_path(folder)
        roots = [file.parent, folder, *(init.parent.parent for init in packages)]
        modules = local_modules([file, *packages], [*roots, *self._import_path])
        self._paths = {portable_name(module): module for module in modules}

    def local_path(self, name: str) -> str | None:
        """This machine's file for one that a worker imported. None if only the worker has it."""
        if name in self._paths:
            return str(self._paths[name].resolve())
        for entry in self._import_path:  # the worker has its own copy of the package installed
            inside = [path for path in self._paths.values() if path.is_relative_to(entry)]
            for path in sorted(inside, key=lambda path: -len(path.parts)):
                if name.endswith(f"/{path.relative_to(entry).as_posix()}"):
                    return str(path.resolve())
        return name if Path(name).is_absolute() and Path(name).is_file() else None  # a shared disk


class Cluster:
    """A connection to a Dask scheduler.

    Raises InputError unless the scheduler answers and has a worker.
    """

    def __init__(self, address: str, calls_at_once: int) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                '--cluster needs Dask. In a clone of evalsheet, run: pip install ".[dask]"'
            ) from None
        for name in ("distributed", "distributed.client"):  # we say what went wrong in one line
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._dask: Any = distributed
        self._address = address
        self._seen_a_worker = time.monotonic()
        try:
            with ThreadPoolExecutor(1) as pool:  # a notebook's thread has an event loop already
                pool.submit(asyncio.run, self._check_address()).result()
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=False
            )
        except Exception as error:
            why = clip(str(error), 200) or "timed out"
            raise InputError(
                f"--cluster: no Dask scheduler answers at {address} ({why}). "
                "Start one with `dask scheduler`, and give its address as tcp://HOST:8786."
            ) from None
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            self.close()
            raise InputError(
                f"--cluster: {address} has no workers. Start one with `dask worker {address}`."
            ) from None
        if (threads := self._threads()) > calls_at_once:
            log.warning(
                f"The cluster has {threads} threads, and --workers {calls_at_once} leaves some "
                "idle. Raise it."
            )

    async def _check_address(self) -> None:
        """A Client would wait for ever at a port that is not Dask's, such as the dashboard's."""
        security = self._dask.Security().get_connection_args("client")
        connecting = self._dask.comm.connect(self._address, **security)
        await (await asyncio.wait_for(connecting, _CONNECT_SECONDS)).close()

    def _threads(self) -> int:
        client = self._client
        return sum(client.sync(client.scheduler.ncores, callback_timeout=_LONGEST_POLL).values())

    def ask(self, message: bytes) -> Response:
        """Has some worker answer one pickled message."""

        # A nested function is pickled by value, so the scheduler does not need evalsheet. On a
        # worker that lacks it, the task raises ImportError and the worker stays connected.
        def evalsheet_call(our_format: int, message: bytes) -> bytes:
            from evalsheet.models.cluster_worker import serve

            return serve(our_format, message)

        try:
            answer = self._result(self._client.submit(evalsheet_call, FORMAT, message, pure=False))
            response: Response = pickle.loads(answer)
        except ImportError as error:
            fix = "Install this release of evalsheet on every worker."
            return Response(InputError(f"{error}. {fix}"))
        except self._dask.KilledWorker:
            return Response(CallFailed("several workers in a row died during this call"))
        except (CancelledError, OSError, self._dask.client.ClosedClientError):
            lost = f"The scheduler at {self._address} was lost. Run again."
            return Response(CallFailed(lost, "fatal"))
        except CallFailed as failure:
            return Response(failure)
        except Exception as error:  # such as a worker on another version of Python
            return Response(InputError(f"{type(error).__name__}: {error}"))
        return response

    def _result(self, future: Any) -> Any:
        """The worker enforces --timeout, so that time spent in Dask's queue does not count."""
        seconds = 2
        while True:
            with suppress(TimeoutError):
                result = future.result(seconds)
                self._seen_a_worker = time.monotonic()
                return result
            if self._client.status != "running":
                raise ConnectionError
            if self._threads():
                self._seen_a_worker = time.monotonic()
            elif time.monotonic() - self._seen_a_worker > _SECONDS_WITHOUT_WORKERS:
                raise CallFailed(f"{self._address} has no workers left. Start one.", "fatal")
            # A wait that times out while a large reply downloads restarts it, so wait longer.
            seconds = min(2 * seconds, _LONGEST_POLL) if future.done() else 2

    def release(self, name: str) -> None:
        """Tells the workers to drop the connection of this name."""
        with suppress(Exception):  # a worker that misses this disconnects once it is idle
            if self._client.status == "running":
                self._client.run(release, name, on_error="ignore", callback_timeout=1)

    def close(self) -> None:
        """Disconnects from the scheduler."""
        with suppress(Exception):
            self._client.close(timeout=1)


class OnCluster:
    """A model whose calls the cluster's workers make.

    Raises InputError if a worker cannot connect to the endpoint or load the function.
    """

    def __init__(self, cluster: Cluster, endpoint: Endpoint) -> None:
        self._cluster, self._shipped, self._name = cluster, Shipped(endpoint), uuid.uuid4().hex
        self._closed = False
        self._known_files: set[str] = set()
        self._warned: set[str] = set()
        self.imported: Sources = {}  # as in FunctionModel, by this machine's paths
        try:
            loaded = self._ask(self._shipped.deployment, None)
            if not isinstance(loaded, dict):
                raise InputError(self._on_a_worker(loaded))
        except BaseException:  # Ctrl-C too
            self.close()
            raise
        self.keywords = loaded

    def _ask(self, deployment: Deployment | None, request: Request | None) -> object:
        message = (self._name, deployment, request, self._known_files.copy())
        response = self._cluster.ask(pickle.dumps(message))
        for name, source in response.imported.items():
            path, sent = self._shipped.local_path(name), self._shipped.deployment.files.values()
            # If workers have different copies, keep one that differs from ours: the run is stale.
            if path and (path not in self.imported or source not in sent):
                self.imported[path] = source
            self._known_files.add(name)
        for warning in response.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning(warning)
        return response.outcome

    def _on_a_worker(self, problem: object) -> str:
        return (
            f"On a worker of the cluster: {str(problem).rstrip('.')}. A worker has its own "
            "environment and packages, and is sent Python files only, never .env."
        )

    def __call__(self, request: Request) -> Reply:
        outcome = self._ask(None, request)
        if outcome is None and not self._closed:  # this worker is new to the run
            outcome = self._ask(self._shipped.deployment, request)
        if isinstance(outcome, Reply):
            return outcome
        if isinstance(outcome, CallFailed):
            raise outcome
        raise CallFailed(self._on_a_worker(outcome or "the run is over"), "fatal")

    def close(self) -> None:
        """Has the workers close their connections to the model."""
        if not self._closed:
            self._closed = True
            self._cluster.release(self._name)
