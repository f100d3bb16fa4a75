"""Runs `python -m` or `python -c` as a fork of a server that has done the imports.

Importing is most of what a short command costs. The fork is still a process of its own, with its
own folder, environment, pipes and exit code. `run` is the client, and this file as a program is
the server. The standard forkserver is one to a process, and so could have only one hash seed.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType

LIBRARIES = """
    dotenv genai_prices.data jsonschema pypdf rich.console rich.progress rich.text urllib3
    encodings.idna encodings.latin_1 encodings.utf_8_sig
"""
# These are slow to import, so a command asks for the ones that it may use. Each is listed with
# what it imports only at its first call.
SLOW_LIBRARIES = {
    "anthropic": "anthropic.resources httpcore httpcore2",
    "openai": "openai.resources.responses httpcore httpcore2",
    "pandas": "",
    "pytest": "",
}
NOT_PRELOADED = {"__main__", "_starter", "pytest_plugin"}  # pytest must import a plug-in itself
LONGEST_MESSAGE = 1 << 20
exit_codes = []


class Server:
    def __init__(self, env):
        self.env, self.process, self.lock = env, None, Lock()

    def start(self):
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Python sets up its streams by their kind, so the server gets pipes as a command does.
            self.process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=self.env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        atexit.register(self.stop)

    def stop(self):
        self.channel.close()
        return self.process.communicate()[1].decode()

    def run(self, **request):
        """Gives the exit code, stdout and stderr, or None if the command needs a cold start."""
        with self.lock, ThreadPoolExecutor(2) as readers:
            if not self.process:
                self.start()
            pipes, ends = zip(os.pipe(), os.pipe(), strict=True)
            texts = readers.map(read_all, pipes)
            try:
                socket.send_fds(self.channel, [json.dumps(request).encode()], ends)
                for end in ends:
                    os.close(end)
                code = json.loads(self.channel.recv(LONGEST_MESSAGE))
            except (OSError, ValueError):
                raise RuntimeError(f"The warm server died:\n{self.stop()}") from None
            return None if code is None else (code, *texts)


def read_all(pipe):
    with open(pipe, encoding="utf-8", errors="replace") as file:
        return file.read()


def preload(names):
    gc.disable()
    for name in names:
        with suppress(ModuleNotFoundError):  # which of them exist depends on the SDK's version
            import_module(name)
    gc.freeze()  # or each fork would copy every page that the collector visits
    gc.enable()


def our_modules():
    """Each of the package's modules, under the slow library that it is named after, or ""."""
    by_library = {library: [] for library in ("", *SLOW_LIBRARIES)}
    package = Path(import_module("evalsheet").__file__).parent
    for file in sorted(package.rglob("*.py")):
        parts = file.relative_to(package.parent).with_suffix("").parts
        if NOT_PRELOADED.isdisjoint(parts):
            name = ".".join(parts).removesuffix(".__init__")
            by_library[file.stem if file.stem in SLOW_LIBRARIES else ""].append(name)
    return by_library


def compile_the_pages():
    """Compiling the templates is most of what a small report costs."""
    templates = import_module("evalsheet.reports.html").templates()
    for name in templates.list_templates(extensions=["jinja"]):
        templates.get_template(name)


def import_path(request):
    """The folders that Python would put first on the command's import path."""
    added = request["env"].get("PYTHONPATH", "")
    entries = added.split(os.pathsep) if added else []
    return [os.path.abspath(Path(request["cwd"], entry)) for entry in (".", *entries)]


def needs_a_cold_start(folder):
    """Whether a new interpreter would import a file there at start-up, or for a loaded module."""
    files = [*Path(folder).glob("*.py"), *Path(folder).glob("*/*.py")]
    names = {name for file in files for name in (file.stem, file.parent.name)}
    return "sitecustomize" in names or any(name in sys.modules for name in names)


def serve(channel):
    """Returns only in a fork, with the request and the pipes that are meant for it."""
    ours = our_modules()
    preload(ours[""])
    compile_the_pages()
    preload(LIBRARIES.split())
    while True:
        message, pipes, *_ = socket.recv_fds(channel, LONGEST_MESSAGE, 2)
        if not message:
            os._exit(0)
        request, child = json.loads(message), None
        if not any(map(needs_a_cold_start, import_path(request))):
            for library in request["libraries"]:
                if library not in sys.modules:
                    preload([library, *SLOW_LIBRARIES[library].split(), *ours[library]])
            if not (child := os.fork()):
                channel.close()
                return request, pipes
        for pipe in pipes:
            os.close(pipe)
        code = child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        channel.send(json.dumps(code).encode())


def become_command(request, pipes):
    signal.alarm(request["timeout"])
    for stream, pipe in enumerate(pipes, 1):
        os.dup2(pipe, stream)
        os.close(pipe)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:0] = import_path(request)
    option, program, *sys.argv[1:] = request["arguments"]
    try:
        if option == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            sys.argv[0], sys.path[0] = "-c", ""
            main = sys.modules["__main__"] = ModuleType("__main__")
            exec(compile(program, "<string>", "exec"), vars(main))
        sys.exit(0)
    except SystemExit as leaving:
        exit_codes.append(leaving.code)
        raise


def leave_quickly():
    """The last exit handler. What is left is to free every module, which outlasts most commands."""
    if exit_codes and isinstance(exit_codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])


if __name__ == "__main__":
    atexit.register(leave_quickly)
    become_command(*serve(socket.socket(fileno=int(sys.argv[1]))))
