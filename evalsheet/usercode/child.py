"""The process that holds a user's function: one JSON line in, one out. It is run as a script."""

import importlib.util
import inspect
import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


def load(file: Path, name: str) -> Callable[..., Any]:
    """Runs the file as a module of its package, and gives its function of that name."""
    package: list[str] = []
    root = file.parent
    while (root / "__init__.py").exists():  # so that `from . import neighbour` works
        package.insert(0, root.name)
        root = root.parent
    sys.path[:0] = dict.fromkeys(map(str, (file.parent, root, Path.cwd())))
    spec = importlib.util.spec_from_file_location(".".join([*package, file.stem]), file)
    if spec is None:
        raise ImportError(f"{file.name} is not a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ImportError(f"{file.name} has no function {name}")
    return function


@cache
def event_loop() -> "asyncio.AbstractEventLoop":
    """The one loop for all calls, because an async client stays tied to its first loop."""
    import asyncio

    return asyncio.new_event_loop()


def awaited(value: object) -> object:
    """The value, or its result if it is awaitable."""
    return event_loop().run_until_complete(value) if inspect.isawaitable(value) else value


def listen(pipe: IO[str], requests: "queue.SimpleQueue[str]") -> None:
    """Queues each request, and ends the process when the pipe closes."""
    for line in pipe:
        requests.put(line)
    # The run is over or was killed. This process leads a group, with all that it has started.
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def our_module(file: Path) -> Any:
    """Imports a file of evalsheet by its path, since the import path is the function's."""
    spec = importlib.util.spec_from_file_location(f"_{file.stem}", file)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def follow_move(root: Path, copy: Path) -> None:
    """Points the import path at a copy of an old commit, wherever it led into the working tree."""
    for position, entry in enumerate(sys.path):
        if (path := Path(entry).resolve()).is_relative_to(root):
            moved = copy / path.relative_to(root)
            sys.path[position] = str(moved) if moved.exists() else entry


def main() -> None:
    """Loads the function that the arguments name, and answers requests until the run ends."""
    # The pipes move aside, so that whatever the function prints or reads cannot touch them.
    incoming, outgoing = open(os.dup(0)), open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(incoming, requests), daemon=True).start()
    calling = our_module(Path(__file__).with_name("calling.py"))
    tracing = our_module(Path(__file__).with_name("tracing.py"))
    file, name = Path(sys.argv[1]), sys.argv[2]
    import_path, moved = json.loads(sys.argv[3])
    sys.path += import_path
    if moved:
        follow_move(*map(Path, moved))
    touches: set[object] = set()
    tracing.add_audit_hook(lambda: touches)
    sys.argv = [str(file)]
    imported: set[object] = {str(file)}

    def send(message: dict[str, object]) -> None:
        for key, unsent in (("imported", imported), ("touches", touches)):
            message[key] = [unsent.pop() for _ in range(len(unsent))]
        print(json.dumps(message), file=outgoing)

    with tracing.watching_imports(lambda path, source: imported.add(path)):
        try:
            function = load(file, name)
            send({"keywords": calling.keywords(function)})
        except BaseException as error:
            return send({"error": calling.describe(error)})
        while True:
            request = json.loads(requests.get())
            try:
                returned = awaited(function(request["first"], **request["named"]))
                send({"text": calling.as_text(returned)})
            except BaseException as error:
                send({"error": calling.describe(error)})


if __name__ == "__main__":
    main()
