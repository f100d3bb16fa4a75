"""The commands that messages suggest, with the flags that they need to work when pasted."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

from evalsheet.core.files import shown

_OF_THE_SUITE = ("tests", "encoding", "prompt", "system", "tools", "model", "base_url", "body")
_OF_THE_GRADERS = ("judge", "judge_base_url", "embedder", "embedder_base_url")
_KEYS = ("api_key_env", "judge_api_key_env", "embedder_api_key_env")
_NEEDED = {
    "check": (*_OF_THE_SUITE, *_OF_THE_GRADERS),
    "run": (
        *_OF_THE_SUITE,
        *_OF_THE_GRADERS,
        *_KEYS,
        "header",
        "param",
        "extract",
        "answer",
        "relay",
        "replay",
        "out",
    ),
    "regress": ("out", "against", "policy", "control", "max_cost_growth"),
}
_given: dict[str, list[str]] = {}  # by the command line that is running, or the run that it gates


def remember(folder: Path, flags: Mapping[str, object]) -> None:
    """Keeps flags for later hints, except a URL with a query, which may be a secret."""
    for name, value in {**flags, "suite": "" if shown(folder) == "." else shown(folder)}.items():
        if value is True:
            _given[name] = [""]
        each = value if isinstance(value, list | tuple) else [value]
        texts = [f"{v:g}" if type(v) in (int, float) else v for v in each]
        if all(isinstance(text, str) and not ("://" in text and "?" in text) for text in texts):
            _given[name] = [str(text) for text in texts if text]


def start_again(folder: Path, flags: Mapping[str, object]) -> None:
    """Forgets the last command's flags and keeps these, for a process that runs several."""
    _given.clear()
    remember(folder, flags)


def command(name: str, *arguments: str, without: Collection[str] = ()) -> str:
    """A command line to suggest: `arguments` as they are, then the kept flags that it needs."""
    needed = (n for n in ("suite", *_NEEDED.get(name, ("out",))) if n not in without)
    flags = (
        f"--{n.replace('_', '-')} {v and shlex.quote(v)}".strip()
        for n in needed
        for v in _given.get(n, ())
    )
    return " ".join(["evalsheet", name, *arguments, *flags])
