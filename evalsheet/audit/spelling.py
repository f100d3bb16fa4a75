"""Text that a simple regex matches. It is a guess, so every caller tries it on the real check."""

import re

_REWRITES = [
    (re.compile(old), new)
    for old, new in (
        (r"\(\?<?!(?:\\.|[^()\\]|\([^()]*\))*+\)", ""),  # what must not be there
        (r"\(\?[a-z]+\)|\\[bBAZz]|(?<![\\\[])\^|(?<!\\)\$", ""),  # flags and anchors
        (r"\\[sW][*+?]?\??|(?<!\\)\.[*+]\??", " "),
        (r"(?<!\\)\((?:\?:)?((?:\\.|[^()|\\])*)(?:\|(?:\\.|[^()\\])*)?\)\??", r"\1"),
        (r"(?<!\\)\|.*", ""),  # the first of the alternatives
        (r"(?<!\\)\[(\\?[^\]^])[^\]]*\]", r"\1"),
        (r"(?<!\\)[?*+]", ""),
        (r"\\n", "\n"),
        (r"\\(\W)", r"\1"),
    )
]
_GROUP_ONE = re.compile(
    r"((?:\\.|\[(?:\\.|[^\]\\])*\]|\(\?(?!P?<\w)|[^\\(\[])*+)"
    r"\((?:\\.|\[(?:\\.|[^\]\\])*\]|\((?:\\.|[^()\\])*\)|[^()\\\[])*+\)(.*)",
    re.DOTALL,
)


def spelled(pattern: str) -> str:
    for old, new in _REWRITES:
        pattern = old.sub(new, pattern)
    return pattern


def around_group(pattern: str) -> tuple[str, str]:
    """Text for before and after what the pattern captures."""
    match = _GROUP_ONE.fullmatch(pattern)
    return (spelled(match[1]), spelled(match[2])) if match else ("", "")
