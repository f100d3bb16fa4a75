"""The fair readings of a reply. A `not_` check holds only if it holds on every one of them."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from evalsheet.checks.marks import marked_labels, whole_label
from evalsheet.checks.patterns import pattern
from evalsheet.checks.registry import Traits
from evalsheet.core.labels import bare_label
from evalsheet.core.text import nfc, parse_json, storable

# Scripts with no spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U000323af"
)
_LOOK_ALIKES = {
    "'": "‘’‚‛ʼʻʽʹ′‵´ˊˋ՚ꞌ",
    "I": "İ",  # which in lower case keeps its dot as a second character
    '"': "“”„‟″«»",
    "-": "‐‑‒–—―−⁃",
    "/": "⁄∕",
    "\n": "\u2028\u2029\x85",
}
_PLAIN = {mark: plain for plain, marks in _LOOK_ALIKES.items() for mark in marks}
_LOOK_ALIKE = re.compile(f"[{''.join(_PLAIN)}]")
# What only a typesetter would tell apart. An em dash is no hyphen, and x² is not x2.
_AS_TYPED = str.maketrans(
    {mark: plain for mark, plain in _PLAIN.items() if mark not in "—―İ"}
    | dict.fromkeys(map(chr, (0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000)), " ")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
    | {"…": "..."}
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
# Besides Unicode's format characters: joiners, fillers, variation selectors and control codes.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f\u034f\u115f\u1160\u180b-\u180d\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_ESCAPES = re.compile(r"((?:\\u[0-9a-fA-F]{4}|\\[bfnrt])+)|\\([^\w\s]|_)")
_MOST_NESTED = 3  # JSON inside a JSON string doubles its escapes
# Marks are emphasis only as a pair: A*, 2*3 and snake_case keep theirs.
_EMPHASIS = {
    "*": re.compile(r"(\*\*\*?|\*(?=\S))([^*\n]++)\1"),
    "`": re.compile(r"(`{1,3})([^`\n]++)\1"),
    "_": re.compile(r"(?<!\w)(_{1,3})([^_\n]++)\1(?!\w)"),
    "<": re.compile(r"<(b|i|u|em|strong|code|mark)>([^<]++)</\1>"),
}
_SPACED_OR_MARKED = re.compile("[*`]|\n|  ")
_ABOUT_MARKUP = re.compile(r"[`_<&]|\\\*|\[[*^]")  # a pattern that may demand what we would drop


def _with_plain_marks(text: str) -> str:
    return _LOOK_ALIKE.sub(lambda found: _PLAIN[found[0]], text)


def as_typed(text: str) -> str:
    """The text with the quotes, hyphens and spaces of a keyboard."""
    return text if text.isascii() else text.translate(_AS_TYPED)


def has_words(text: str) -> bool:
    """Whether the text has a letter or digit. If not, its marks are meant for their own sake."""
    return any(map(str.isalnum, text))


def is_blank(text: str) -> bool:
    """Whether the text shows nothing, or is JSON that holds no value, such as `[""]`."""

    def holds(value: object) -> bool:
        if isinstance(value, dict | list):
            return any(map(holds, value.values() if isinstance(value, dict) else value))
        return bool(folded(value).strip()) if isinstance(value, str) else value is not None

    with suppress(ValueError):
        return not holds(parse_json(text))
    return not holds(text)


@lru_cache(maxsize=32)  # one check folds its reply, and its `expected`, several times
def folded(text: str) -> str:
    """The text with plain quotes, dashes, spaces and letter forms, and nothing invisible."""
    text = _INVISIBLE.sub("", text)
    if not text.isascii():
        for char in set(_NOT_ASCII.findall(text)):
            if unicodedata.category(char) == "Cf":
                text = text.replace(char, "")
        text = _with_plain_marks(unicodedata.normalize("NFKC", _with_plain_marks(text)))
    text = text.replace("i\u0307", "i")
    return re.sub(r"(?<=\w)`(?=\w)", "'", text) if "`" in text else text


def _unescaped(text: str) -> str:
    """JSON's escapes and Markdown's, as the characters that they stand for."""
    return nfc(storable(_ESCAPES.sub(lambda m: m[2] or json.loads(f'"{m[1]}"'), text)))


def strings_in(value: object) -> Iterator[str]:
    """Each string value in parsed JSON, at any depth."""
    if isinstance(value, str):
        yield storable(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def _with_strings_folded(value: object) -> object:
    if isinstance(value, dict):
        return {folded(key): _with_strings_folded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings_folded(item) for item in value]
    return folded(value) if isinstance(value, str) else value


def _as_json(text: str) -> object:
    with suppress(ValueError):
        return parse_json(text) if text.startswith(("{", "[", '"', "```")) else None
    return None


def _json_strings(text: str) -> Iterator[str]:
    """Each string value of a JSON text, with every value of a key that is repeated."""
    if _as_json(text) is not None:
        yield from strings_in(parse_json(text, objects=lambda pairs: [v for _, v in pairs]))


def _folded_json(text: str) -> str:
    value = _as_json(text)
    return text if value is None else json.dumps(_with_strings_folded(value), ensure_ascii=False)


def _spellings(text: str) -> Iterator[str]:
    for _ in range(_MOST_NESTED + 1):
        yield from (text, folded(text))
        if "\\" not in text:
            break
        text = _unescaped(text)


def _entity(found: re.Match[str]) -> str:
    char = html.unescape(found[0])
    return found[0] if char in "<>&" else folded(char)  # &lt;script&gt; is not <script>


def _unmarked(text: str) -> str:
    """As it is shown: without the marks of emphasis, and with entities as their characters."""
    for emphasis in [each for mark, each in _EMPHASIS.items() if mark in text] * _MOST_NESTED:
        text = emphasis.sub(r"\2", text)
    return re.sub(r"&#?\w{2,8};", _entity, text) if "&" in text else text


def _words(text: str) -> str:
    """Without emphasis, even if its marks pair up badly, and with any white space as one space."""
    if text.count("*") > 1:
        text = re.sub(r"\*(?:(?<!\d\*)|(?!\d))", "", text)
    return " ".join(_unmarked(text).replace("`", "").split())


def as_shown(text: str) -> str:
    """The plainest reading: unescaped, folded, without emphasis, and on one line."""
    *_, plainest = _spellings(text)
    return _words(plainest)


def _unwrapped(actual: str, expected: str) -> Iterator[tuple[str, str]]:
    """`Yes.` and `The answer is yes` are both yes. Each side keeps its letter case."""
    wanted = bare_label(expected)
    if wanted and wanted in _labels(actual):
        found = [re.search(re.escape(wanted), text, re.IGNORECASE) for text in (actual, expected)]
        yield (found[0][0], found[1][0]) if found[0] and found[1] else (wanted, wanted)


def _labels(actual: str) -> set[str]:
    actual = re.sub("[\u2600-\u27bf\U0001f300-\U0001faff]", "", actual)  # emoji
    return {whole_label(actual), *marked_labels(actual)}


def _of_text(traits: Traits, actual: str, expected: str) -> Iterator[tuple[str, str]]:
    # A spreadsheet curls the quotes in `expected` too. But a lone mark, such as an em dash, is
    # forbidden for its own sake, and so may be any mark in a pattern.
    if traits.compares == "pattern":
        plain = re.sub(r"(?<=\w)’(?=\??\w)", "'", expected)
        by_line = pattern(expected).flags & re.MULTILINE
        for text in (actual, *(_json_strings(actual) if by_line else ())):
            spellings = list(dict.fromkeys(_spellings(text)))
            if not _ABOUT_MARKUP.search(expected):
                spellings += [_unmarked(spelling) for spelling in spellings]
            yield from ((s, wanted) for s in spellings for wanted in (expected, plain))
        return
    plain = folded(expected)
    for spelling in dict.fromkeys(_spellings(actual)):
        yield spelling, expected
        if has_words(expected):
            yield spelling, plain
            if "ı" in spelling or "ı" in expected:  # in Turkish, that is the lower case of I
                yield spelling.replace("I", "ı"), expected.replace("I", "ı")
            if not _SPACED_OR_MARKED.search(plain):
                yield _words(spelling), plain
            if traits.compares == "whole":
                yield from _unwrapped(spelling, plain)


def _all_readings(traits: Traits, actual: str, expected: str) -> Iterator[tuple[str, str]]:
    if traits.compares in ("whole", "part", "pattern"):
        yield from _of_text(traits, actual, expected)
    elif traits.compares == "json":
        yield _folded_json(actual), _folded_json(expected)
    elif not traits.compares:  # a suite's own check, which may parse the reply: JSON stays JSON
        value = _as_json(actual)
        as_json = (json.dumps(value, ensure_ascii=False), _folded_json(actual))
        yield from ((text, expected) for text in (_spellings(actual) if value is None else as_json))


def other_readings(traits: Traits, texts: list[str], expected: str) -> list[tuple[str, str]]:
    """The fair readings of these texts as (actual, expected), except the literal first one."""
    pairs = (pair for text in texts for pair in _all_readings(traits, text, expected))
    found = dict.fromkeys((actual.strip(), wanted) for actual, wanted in pairs if actual.strip())
    return [pair for pair in found if pair != (texts[0], expected)]
