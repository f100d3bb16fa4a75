"""Small operations on text that several layers must do alike."""

import difflib
import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from evalsheet.core import limits

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_ONE_LINE = json.JSONEncoder(ensure_ascii=False)
_FENCE = re.compile(r"```[\w-]*+\s*+(.*)```", re.DOTALL)
_TAG = r"(?:(?:seed:)?think|thinking|thought)"
_THINKING = re.compile(rf"[\s\ufeff\u200b-\u200f\u2060]*+(<{_TAG}>|\[think\]|◁think▷)", re.I)
_THINKING_END = re.compile(rf"</{_TAG}>|\[/think\]|◁/think▷", re.IGNORECASE)
# Control characters, the marks that reorder text, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def nfc(text: str) -> str:
    """The text in Unicode's composed form."""
    return unicodedata.normalize("NFC", text)


def lf(text: str) -> str:
    """The text with LF line ends."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def storable(text: str) -> str:
    """The text with LF line ends and no lone surrogate, which JSON can carry and UTF-8 cannot."""
    return lf(text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text))


def visible(text: str) -> str:
    """The text with control characters spelt out: an escape becomes `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _is_mentioned(tag: re.Match[str], *, mid_sentence: bool = False) -> bool:
    """A tag in quotes or after a word is being talked about. `mid_sentence` needs a word after."""
    text, (start, end) = tag.string, tag.span()
    before, after = text[max(0, start - 20) : start], text[end : end + 2]
    if before.endswith((*"`'\"“‘(",)) or after.startswith((*"`'\"”’),.",)):
        return True
    goes_on = not mid_sentence or re.match(" [^A-Z]", after)
    return bool(goes_on and re.search(r"[^\s.!?…][ \t]+\Z", before))


def _end_of_block(opening: re.Match[str]) -> int:
    """Where a block of thinking ends, with those nested in it. An unclosed one takes the rest."""
    text, tag = opening.string, opening[1]
    either = re.escape(tag[0]) + "(/?)" + re.escape(tag[1:])
    for flags in (0, re.IGNORECASE):
        depth, ends = 1, []
        for found in re.compile(either, flags).finditer(text, opening.end()):
            ends += [found] if found[1] else []
            if not (depth := depth + (-1 if found[1] else 1)):
                break
        if ends:  # the inner tag may only have been mentioned, and then so is the last end
            real = (end for end in reversed(ends) if not _is_mentioned(end, mid_sentence=True))
            return next(real, ends[-1]).end()
    return len(text)


def final_answer(text: str) -> str:
    """A reply without the thinking that it starts with. A tag anywhere else is ordinary text."""
    start = 0
    while opening := _THINKING.match(text, start):
        start = _end_of_block(opening)
    # Some chat templates open the block themselves, so that the reply holds only its end.
    if not start and "/" in text and (end := _THINKING_END.search(text)):
        is_data = text.lstrip().startswith(("{", "[", '"', "```"))
        is_opened = end[0].replace("/", "").lower() in text[: end.start()].lower()
        if text[end.end() :].strip() and not (is_data or is_opened or _is_mentioned(end)):
            start = end.end()
    return text[start:].strip()


def as_name(text: str) -> str:
    """`Assertion Type` and `assertion-type` both become `assertion_type`."""
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", nfc(text).lstrip("\ufeff").strip().lower())


def digest(value: object) -> str:
    """A fingerprint of any JSON value. Stored files hold these, so it must never change."""
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()[:32]


def digest_of_items(items: Iterable[object]) -> str:
    """The `digest` of a list of these, without holding it or its text in memory."""
    hashed, separator = hashlib.sha256(b"["), ""
    for item in items:
        hashed.update((separator + _CANONICAL.encode(item)).encode())
        separator = _CANONICAL.item_separator
    hashed.update(b"]")
    return hashed.hexdigest()[:32]


def json_line(value: object) -> str:
    """JSON on one line, with letters of any script left as they are."""
    return _ONE_LINE.encode(value)


def clip(text: str, width: int = 80) -> str:
    """The start of the text, on one line."""
    line = text[: width + 1].replace("\n", "\\n")
    return line if len(line) <= width else line[: width - 1] + "…"


def quoted(text: str, width: int = 80) -> str:
    """The start of the text, on one line and in quotes."""
    return f'"{clip(text, width)}"'


def count(number: int, noun: str, plural: str = "") -> str:
    """A number and its noun, as in `1 case` and `1,200 cases`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first names with commas between them, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(clip(name, 60) for name in names[:most]) + more


def suggest(word: str, known: Iterable[str]) -> str:
    """` Did you mean X?`, or nothing."""
    likely = difflib.get_close_matches(word[:100], list(known), n=1)
    return f" Did you mean {likely[0]}?" if likely else ""


class Written(float):
    """A JSON number that remembers its spelling, so that 1.10 does not become 1.1."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


class RepeatedKey(ValueError):
    """A JSON object gives one key two values. Parsers differ on which of them counts."""


def one_value_a_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds an object for `parse_json`. Raises RepeatedKey if a key has two values."""
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if value is not found[key] and json_line(value) != json_line(found[key]):
            raise RepeatedKey(f"it gives the key {quoted(storable(key), 40)} two values")
    return found


def parse_json(
    text: str,
    *,
    parse_float: Callable[[str], object] | None = None,
    objects: Callable[[list[tuple[str, Any]]], object] | None = None,
) -> Any:
    """Strict JSON, optionally inside one code fence. Raises ValueError."""
    if fenced := _FENCE.fullmatch(text.strip()):
        text = fenced[1]
    too_deep = ValueError(f"nested more than {limits.JSON_DEPTH} deep")
    try:
        value = json.loads(
            text,
            parse_constant=_refuse_constant,
            parse_float=parse_float,
            object_pairs_hook=objects,
        )
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        nests = [v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)]
        if not nests:
            return value
        level = [item for nest in nests for item in nest]
    raise too_deep


def dollars(cost: float | None) -> str:
    """A cost in USD, never rounded to zero."""
    if cost is None:
        return "cost unknown"
    if 0 < cost < 0.00001:
        return "under $0.00001"
    return f"${cost:.2f}" if cost >= 0.1 or not cost else f"${cost:.5f}".rstrip("0")
