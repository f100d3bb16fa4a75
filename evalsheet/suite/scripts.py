"""The commands run the starter's own runner.py, so that there is one loop."""

import logging
import shlex
from collections.abc import Callable
from pathlib import Path

from evalsheet.checks.loading import execute
from evalsheet.files import shown
from evalsheet.sources import source_fingerprint
from evalsheet.starter import STARTER
from evalsheet.suite.loaded import as_read
from evalsheet.suite.running import Suite
from evalsheet.types import Run

log = logging.getLogger("evalsheet")
# The fingerprints of earlier starters' scripts, which suites still hold unedited.
_EARLIER = {"59b799e91fcebeb890bde8298829224e"}


def is_edited(script: str, source: bytes) -> bool:
    """Whether a suite's script differs from every starter's by more than comments and layout."""
    ours = (STARTER / script).read_bytes()
    if source == ours or b"evalsheet" not in source:
        return False
    known = {source_fingerprint(ours, docstrings=False), *_EARLIER}
    return source_fingerprint(source, docstrings=False) not in known


def starter_run(folder: Path) -> Callable[[Suite], Run]:
    if is_edited("runner.py", b"".join(as_read(folder / "runner.py").values())):
        path = shown(folder / "runner.py")
        log.warning(
            f"Ignoring {path}, which was edited. To use it, run: python {shlex.quote(path)}"
        )
    function: Callable[[Suite], Run] = execute(STARTER / "runner.py").run
    return function
