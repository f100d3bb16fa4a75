"""One `__expected` cell of a promptfoo CSV, as our checks. The syntax is that of version 0.126."""

import re
from collections.abc import Callable, Mapping

from evalsheet.core.records import Check
from evalsheet.core.text import as_name, parse_json

# The parts of a JavaScript regular expression.
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|\{,\d+\}", re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_ASCII_ONLY = {rf"\{letter}" for letter in "wWdDbB"}
# (?a) narrows \s to ASCII as well, which JavaScript does not.
_SPACES = r"\s\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_WHOLE_TOKENS = {"[^]": r"[\s\S]", "[]": "(?!)"}
# Plain characters to JavaScript, and syntax here.
_READ_OTHERWISE = re.compile(r"\\[aghmpzAGKLMNPRUXZ]|\{,\d+\}|\[.*\[:\w++:\]")

# The types of assertion.
_DIRECT = {
    "equals": "exact_match_cased",
    "contains": "contains_cased",
    "icontains": "contains",
}
_CARRIED = (
    "equals|i?contains(?:-all|-any)?|regex|starts-with|is-json|llm-rubric"
    "|(?:model-graded-)?factuality|context-faithfulness|similar(?!:(?:dot|euclidean))(?::cosine)?"
)
# Any other text is a value to be equalled, so the types that we lack must be known by name.
_LACKING = (
    "agent-rubric|answer-relevance|bleu|classifier|contains-(?:html|json|sql|xml)"
    "|context-(?:recall|relevance)|conversation-relevance|cost"
    "|finish-reason|g-eval|gleu|guardrails|is-(?:html|refusal|sql|xml)"
    "|is-valid-(?:function|openai-function|openai-tools)-call|javascript|latency|levenshtein"
    "|meteor|model-graded-closedqa|moderation|perplexity(?:-score)?|pi|python"
    "|rouge-[lns]|ruby|search-rubric|similar:(?:dot|euclidean)|skill-used"
    "|tool-call-f1|trace-(?:error-spans|span-count|span-duration)|webhook|word-count"
    "|trajectory:(?:goal-success|step-count|tool-args-match|tool-sequence|tool-used)"
)
_ASSERTION = re.compile(
    rf"(not-)?(?:({_CARRIED})|({_LACKING}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL
)
_SIMILARITY = "0.8"  # its threshold in a CSV, if the cell gives none
_LIST_ITEM = re.compile(r'[\s,]*+(?:"((?:\\["\\]|""|[^"])*+)"\s*(?=,|\Z)|([^,"][^,]*)|\Z)')


class CannotCarry(Exception):
    """Says why a cell has no equal among our checks."""


def checks_of(cell: str, variables: Mapping[str, str], note: Callable[[str], None]) -> list[Check]:
    """The checks for a cell. Tells `note` how they differ from promptfoo's. Raises CannotCarry."""
    if cell.startswith(("javascript:", "fn:", "eval:", "python:")):
        raise CannotCarry("it is code, which is never run; write it as a check in assertions.py")
    match = _ASSERTION.fullmatch(re.sub(r"\Agrade:", "llm-rubric:", cell))
    negated, kind, lacking, bar, value = match.groups("") if match else ("", "equals", "", "", cell)
    if lacking:
        raise CannotCarry(f"there is no check like {lacking}")
    no = "not_" if negated else ""
    if kind.endswith(("-all", "-any")):
        return _of_list(kind, [filled(item, variables) for item in _items(value)], no)
    value = filled(value.strip(), variables).strip()
    if kind == "is-json":
        return _of_json(value, no, note)
    if not (value or kind == "context-faithfulness"):
        raise CannotCarry("it has no value")
    if kind.startswith("similar") or kind.endswith(("factuality", "faithfulness")):
        if negated:
            raise CannotCarry(f"a check like {kind} cannot be negated here")
        return [_of_a_model(kind, value, bar, variables, note)]
    if re.match(r"llm-rubric\(\d", cell):
        note("the rubric's threshold is not imported; --judge-threshold sets one for all cases")
    if kind == "regex":
        return [_of_regex(value, no, note)]
    if kind == "starts-with":
        return [Check(no + "regex", "^" + literal(value))]
    return [Check(no + _DIRECT.get(kind, "llm_rubric"), value)]


def is_type(name: str) -> bool:
    """Whether promptfoo has a type of assertion with this name."""
    match = _ASSERTION.fullmatch(name)
    return bool(match and match[4] is None and match[5] is None)


def literal(text: str) -> str:
    """A regular expression that matches just this text."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
    # Cells are trimmed, so a space at either end is escaped.
    return re.sub(r"\A\s|\s\Z", lambda space: f"\\u{ord(space[0]):04x}", escaped)


def filled(value: str, variables: Mapping[str, str]) -> str:
    """The value with each plain `{{name}}` filled in. Any other template is refused."""
    if value.startswith(("file://", "package:")):
        raise CannotCarry("it loads a file or code")
    pieces = re.split(r"\{\{\s*(\w+)\s*\}\}", value)
    texts, names = pieces[::2], [as_name(name) for name in pieces[1::2]]
    if any(re.search(r"\{[{%#]", text) for text in texts) or set(names) - variables.keys():
        raise CannotCarry("it is a template that only promptfoo can fill")
    pieces[1::2] = [variables[name] for name in names]
    return "".join(pieces)


def _items(value: str) -> list[str]:
    items, start = [], 0
    while start < len(value):
        if not (match := _LIST_ITEM.match(value, start)):
            raise CannotCarry("a quote in its list is stray")
        start = match.end()
        if match[1] is not None:
            items.append(re.sub(r'\\(["\\])|"(")', r"\1\2", match[1]))
        elif match[2]:
            items.append(match[2].strip())
    return items


def _of_list(kind: str, items: list[str], no: str) -> list[Check]:
    if not items or not all(items):
        raise CannotCarry("its list has no value, or an empty one")
    family, _, quantity = kind.partition("-")
    flag = "(?i)" if family == "icontains" else ""
    # Our items are trimmed, and a backslash at the end of one would escape the | after it.
    if all(item == item.strip() and not item.endswith("\\") for item in items):
        name = f"{no}contains_{quantity}{'' if flag else '_cased'}"
        return [Check(name, "|".join(item.replace("|", "\\|") for item in items))]
    if (quantity == "all") != bool(no):  # each item becomes its own check
        return [
            Check(no + _DIRECT[family], item)
            if item == item.strip()
            else Check(no + "regex", flag + literal(item))
            for item in items
        ]
    if no:
        each = "".join(f"(?=.*{literal(item)})" for item in items)
        return [Check("not_regex", f"{flag}(?s)^{each}")]
    return [Check("regex", flag + "|".join(map(literal, items)))]


def _of_json(schema: str, no: str, note: Callable[[str], None]) -> list[Check]:
    if no:
        raise CannotCarry("no check here passes a reply for not being JSON")
    try:
        parse_json(schema or "{}")
    except ValueError:
        raise CannotCarry("its schema is not written in JSON") from None
    if _uses_ascii_classes(schema.replace("\\\\", "\\")):
        note(r"in a schema, \w \d and \b match any script here, and only ASCII in promptfoo")
    # json_schema allows a code fence around the JSON, and promptfoo does not.
    return [Check("json_schema", schema or "{}"), Check("regex", "^[^`]")]


def _of_regex(pattern: str, no: str, note: Callable[[str], None]) -> Check:
    if part := _untranslated(pattern):
        note(f"JavaScript reads {part} differently; check that the regex means what you want")
    return Check(no + "regex", _translated(pattern))


def _of_a_model(
    kind: str, value: str, bar: str, variables: Mapping[str, str], note: Callable[[str], None]
) -> Check:
    if kind.startswith("similar"):
        note("similar needs --embedder SPEC; a threshold suits one embedding model, so check it")
        return Check("similar", f"{value} >= {bar or _SIMILARITY}")
    if kind.endswith("factuality"):
        note(
            "matches_reference fails a reply that gives only part of the answer; factuality may not"
        )
        return Check("matches_reference", value)
    if not variables.get("context", "").strip():
        raise CannotCarry("the row has no context")
    note("faithful wants every claim supported, where context-faithfulness has a threshold")
    return Check("faithful", "context")


# JavaScript's regular expressions


def _translated(pattern: str) -> str:
    """A JavaScript pattern with no flags, as one that means the same to the regex check."""
    pattern = _TOKEN.sub(lambda token: _WHOLE_TOKENS.get(token[0], token[0]), pattern)
    if not _uses_ascii_classes(pattern):
        return pattern
    return "(?a)" + _TOKEN.sub(lambda token: _with_all_spaces(token[0]), pattern)


def _untranslated(pattern: str) -> str:
    """The first part whose meaning still differs after `_translated`, if any."""
    for token in _TOKEN.findall(pattern):
        escapes = _ESCAPE.findall(token)
        if any(map(_READ_OTHERWISE.fullmatch, [token, *escapes])):
            return str(token)
        in_class = token[0] == "[" and r"\S" in escapes and r"\s" not in escapes
        if in_class and _uses_ascii_classes(pattern):
            return str(token)
    return ""


def _uses_ascii_classes(pattern: str) -> bool:
    return not _ASCII_ONLY.isdisjoint(_ESCAPE.findall(pattern))


def _with_all_spaces(token: str) -> str:
    if token in (r"\s", r"\S"):
        return f"[{'^' * token.isupper()}{_SPACES}]"
    if token in (r"[\s\S]", r"[\S\s]"):
        return token
    return _ESCAPE.sub(lambda escape: _SPACES if escape[0] == r"\s" else escape[0], token)
