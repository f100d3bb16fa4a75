"""Recognises the files that any release of evalsheet wrote, by how they start."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

Kind = Literal[
    "results", "checks", "summary", "baseline", "recordings", "calibrations",
    "labels", "review", "page", "markdown", "junit",
]  # fmt: skip
_HEAD_BYTES = 4096


def _header(*columns: str) -> str:
    return '"?' + '"?[,;\t]"?'.join(columns)


_FORMAT = r'\{\s*"format": \d+,\s*'
_STARTS: dict[Kind, str] = {
    "results": _header("id", "status", "category", "assertion_type", "expected", "actual"),
    "checks": _header("id", "assertion_type", "field", "expected", "status", "value"),
    "summary": _FORMAT + r'"total": \d+,\s*"passed"',
    "baseline": _FORMAT + r'"model": ".*",\s*"(?:served|replayed)"',
    "recordings": _FORMAT + r'"model": ".*", "reply"',
    "calibrations": _FORMAT + '"calibrations"',
    "labels": _header("id", "input", "output", "rubric", "human"),
    "review": _header("id", "input", "actual", "verdict"),
    "page": r"\s*<!doctype html>[^\0]*?img-src data:; script-src 'sha256-[^\0]*?<title>.* · ",
    "markdown": "<!-- evalsheet -->",
    "junit": r'<\?xml .*\s*<testsuites .*\s*<testsuite name="evalsheet"',
}


def kind_of(path: Path) -> Kind | None:
    """None for a file that evalsheet did not write, or that cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
        return next((kind for kind, start in _STARTS.items() if re.match(start, head)), None)
    return None
