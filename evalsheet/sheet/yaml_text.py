"""Reads YAML safely, and as version 1.2 does: `no`, `007` and `2024-03-05` stay text."""

import re
from typing import Any

import yaml

from evalsheet.core import limits
from evalsheet.errors import InputError

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "bool": (r"true|True|TRUE|false|False|FALSE", "tTfF"),
    "int": (r"-?(?:0|[1-9][0-9]{0,99})", "-0123456789"),
    "float": (
        r"-?(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|-?[1-9][eE][-+]?[0-9]+",
        "-.0123456789",
    ),
    "null": (r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    "merge": (r"<<", "<"),
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    _is_in_plain_text = False

    def scan_plain(self) -> Any:
        self._is_in_plain_text = True
        try:
            return super().scan_plain()
        finally:
            self._is_in_plain_text = False

    def peek(self, index: int = 0) -> Any:
        """PyYAML would end the text at the question mark of `{q: Is it open?}`."""
        found = super().peek(index)
        return "_" if found == "?" and self._is_in_plain_text else found


for _kind, (_pattern, _starts) in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_starts))


def _expanded_size(node: yaml.Node, known: dict[int, int], place: str) -> int:
    """Its characters with every alias written out. Raises InputError for a key that repeats."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 10
    if id(node) not in known:
        known[id(node)] = limits.YAML_CHARS  # if it holds itself
        parts = node.value
        if isinstance(node, yaml.MappingNode):
            seen: set[str] = set()
            for key in (key for key, _ in parts if isinstance(key, yaml.ScalarNode)):
                if key.value in seen and key.value != "<<":
                    line = key.start_mark.line + 1
                    raise InputError(f"{place}, line {line}: {key.value} is set twice. Keep one.")
                seen.add(key.value)
            parts = [part for pair in parts for part in pair]
        known[id(node)] = 10 + sum(_expanded_size(part, known, place) for part in parts)
    return known[id(node)]


def parse_yaml(text: str, place: str) -> Any:
    """The one document in the text. Raises InputError, with the line."""
    too_large = InputError(f"{place} is over the limit of 20 MB, with its aliases written out.")
    if len(text) > limits.YAML_CHARS:
        raise too_large
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return None
        if _expanded_size(node, {}, place) > limits.YAML_CHARS:
            raise too_large
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{place}{line} is not YAML: {error.problem}. Put quotes round a value that starts "
            "with a brace or holds a colon."
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{place} is not YAML: {' '.join(str(why).split())}.") from None
