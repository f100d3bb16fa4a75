"""Runs each probe in another process, so a copy that crashes or hangs fails only that case."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

LAB = Path(__file__).resolve().parent
PROBE_SECONDS = 120


@cache
def worker() -> "subprocess.Popen[str]":
    target = Path(os.environ.get("LAB_TARGET") or LAB.parent)
    if not (target / "assistant").is_dir():
        raise FileNotFoundError("set LAB_TARGET to the full path of the folder holding assistant/")
    # No probe needs a key or a real model, so none can spend money.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ASSISTANT_") and not name.endswith("_API_KEY")
    }
    return subprocess.Popen(
        [sys.executable, str(LAB / "worker.py"), str(target)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        text=True,
    )


def observe(probe: str) -> str:
    process = worker()
    assert process.stdin is not None
    assert process.stdout is not None
    watchdog = threading.Timer(PROBE_SECONDS, process.kill)
    watchdog.start()
    with suppress(BrokenPipeError):
        print(probe.strip(), file=process.stdin, flush=True)
    observation: str = process.stdout.readline().strip()
    watchdog.cancel()
    if not observation:
        process.wait()
        worker.cache_clear()
    return observation or '{"broken": "crashed or hung"}'
