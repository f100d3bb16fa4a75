"""One case under audit: what its checks ask for, a right reply, and trials of other replies."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from evalsheet.checks.grading import Grader, Similarity
from evalsheet.checks.loading import is_judged, is_paid, kind_of, traits_of
from evalsheet.checks.paid import text_and_bar
from evalsheet.checks.patterns import last_group, pattern
from evalsheet.checks.registry import Registry, Traits
from evalsheet.checks.structure import FIELD
from evalsheet.checks.words import items_of
from evalsheet.core import limits
from evalsheet.core.records import Case, Check, Json, Outcome, Reply
from evalsheet.core.text import json_line, parse_json, quoted
from evalsheet.errors import NoVerdict

NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
OFF_TOPIC = "Basalt forms when lava cools quickly."
_ALTERNATIVES = re.compile(r"(?<!\\)\((?:\?:)?([\w ]+)\|[\w |]*\)")  # as in (2|two)
_CHARACTER_CLASS = re.compile(r"\\[dwS]|\[[^\]]*-")
# Guesses at English. An off-topic reply passes a prohibition just as it passes a weak check, and
# no sample text tells the two apart when `expected` does not quote what is forbidden.
_FORBIDDING_NAMES = ("no_", "not_", "never_")
_FORBIDDING_RUBRIC = re.compile(
    r"(?i)(the )?(\w+ )?((do|does|must|should) ?n[o'’]t|never|avoids?)\b|(contains |has )?no\b"
)

Accepts = Callable[[Check, str], bool]  # whether the check passes, given this text as its field

_STRING_OR_INFINITY = re.compile(r'("(?:\\.|[^"\\])*+")|Infinity')

_MOST_SAMPLES, _MOST_FRAMES = 200, 6


class Meaning(NamedTuple):
    """What a check asks for."""

    traits: Traits
    forbids: bool = False  # it only says what the reply must not be
    answer: str = ""  # the text that it asks for, if it names one and that text passes
    example: Any = None  # the least JSON that passes, for a check on JSON


def words_in(expression: str) -> list[str]:
    """The runs of plain words in a regex."""
    return re.findall(r"\w+(?:[ '-]\w+)*", re.sub(r"\\.|\(\?\w+|\{[\d,]*\}", "|", expression))


def _possible_answers(check: Check, traits: Traits, seen: Sequence[str]) -> Iterator[str]:
    if traits.compares in ("whole", "part", "date"):
        yield check.expected
    elif traits.compares == "items":
        items = items_of(check.expected)
        yield from (items[0], " ".join(items))
    elif traits.compares == "number":
        yield re.split(r"\+/?-|±", check.expected)[0]
    elif traits.compares == "pattern" and not _CHARACTER_CLASS.search(check.expected):
        # A suite may have replaced the check with one whose syntax is not ours.
        with suppress(TimeoutError, ValueError):
            for reply in seen:
                if match := pattern(check.expected).search(reply, timeout=limits.REGEX_SECONDS):
                    yield match[0]
        yield from (words := words_in(_ALTERNATIVES.sub(r"\1", check.expected)))
        yield " ".join(words)
    elif not traits.compares and not NUMBER.fullmatch(check.expected):  # a number is a limit
        yield check.expected


def _only_forbids(check: Check, traits: Traits, accepts: Accepts) -> bool:
    if traits.compares == "pattern":
        return "(?!" in check.expected and accepts(check, OFF_TOPIC)
    if traits.compares:
        return False
    return check.kind.startswith(_FORBIDDING_NAMES) or (
        not NUMBER.fullmatch(check.expected)
        and accepts(check, OFF_TOPIC)
        and not accepts(check, f"{OFF_TOPIC} {check.expected} {OFF_TOPIC}")
    )


def meaning_of(registry: Registry, check: Check, seen: Sequence[str], accepts: Accepts) -> Meaning:
    """Learns what a check asks for, from its traits and by running it on sample texts."""
    traits = traits_of(registry, check)
    if traits.embeds:
        return Meaning(traits, answer=text_and_bar(check.expected)[0])
    if is_paid(registry, check):
        is_rubric = traits.compares == "rubric" and _FORBIDDING_RUBRIC.match(check.expected)
        return Meaning(traits, bool(is_rubric) or check.kind.startswith(_FORBIDDING_NAMES))
    if kind_of(registry, check.kind).negated or _only_forbids(check, traits, accepts):
        return Meaning(traits, forbids=True)
    if traits.example:
        with suppress(ValueError):  # the suite's own version may take another syntax
            return Meaning(traits, example=traits.example(check.expected))
    texts = filter(None, map(str.strip, _possible_answers(check, traits, seen)))
    return Meaning(traits, answer=next((text for text in texts if accepts(check, text)), ""))


# A reply's JSON, by the paths of the `field` column


def as_json(text: str) -> Any:
    """The parsed JSON, or None if the text is not JSON."""
    with suppress(ValueError):
        return parse_json(text)
    return None


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON that can be parsed again and sent as UTF-8."""
    text = value if isinstance(value, str) else json_line(value)
    if text is not value and "Infinity" in text:  # how Python writes a number such as 1e999
        text = _STRING_OR_INFINITY.sub(lambda match: match[1] or "1e999", text)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=1024)
def steps(field: str) -> tuple[str, ...]:
    """The keys and indices of a field's path."""
    return tuple(step.strip("[]") for step in FIELD.findall(field))


def overlap(field: str, other: str) -> bool:
    """Whether one field lies inside the other. A blank field is the whole reply."""
    return all(a == b for a, b in zip(steps(field), steps(other), strict=False))


def merged(one: Any, other: Any) -> Any:
    """Two objects or two lists, merged deeply. In any other conflict, `other` wins."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {key: merged(one.get(key), value) for key, value in other.items()}
    if isinstance(one, list) and isinstance(other, list):
        return other + [item for item in one if item not in other]
    return other


def paths_to(text: str, value: Any) -> Iterator[list[str]]:
    """The path of each string in `value` that contains the text."""
    if isinstance(value, str) and text.casefold() in value.casefold():
        yield []
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ([str(key), *path] for path in paths_to(text, inner))


def placed(whole: Any, path: Sequence[str], value: Any) -> Any:
    """A copy of `whole` with `value` at the path."""
    if not path or len(path) > limits.JSON_DEPTH:  # no reply may be that deep
        return value
    key, rest = path[0], path[1:]
    if key.isdecimal() and len(key) < 4 and not isinstance(whole, dict):
        items = list(whole) if isinstance(whole, list) else []
        items += [None] * (int(key) + 1 - len(items))
        items[int(key)] = placed(items[int(key)], rest, value)
        return items
    held: Json = whole if isinstance(whole, dict) else {}
    return held | {key: placed(held.get(key), rest, value)}


# Trying replies


def _runaway(reply: str) -> NoVerdict:
    return NoVerdict(
        f"--extract ran past its limit of {limits.REGEX_SECONDS:g} s on {quoted(reply)}. "
        "Simplify the pattern."
    )


class Trials:
    """Runs the suite's real checks on made-up replies, for all cases.

    `replies` are real ones, which show the format that --extract reads.
    """

    def __init__(
        self, grader: Grader, replies: Sequence[str], similarity: Similarity | None
    ) -> None:
        self.similarity = similarity
        self.grader = replace(grader, explains=False)
        self._unextracted = replace(self.grader, extract="")
        self._replies = replies
        self._too_slow: dict[Check, Outcome] = {}

    def outcome(self, case: Case, reply: str, *, extract: bool) -> Outcome:
        """The outcome of the case's only check. One that has timed out is not run again."""
        if self._too_slow and case.checks[0] in self._too_slow:
            return self._too_slow[case.checks[0]]
        start = time.monotonic()
        grader = self.grader if extract else self._unextracted
        [outcome] = grader.grade(case, Reply(reply), similarity=self.similarity)
        if outcome.status == "error" and time.monotonic() - start >= limits.REGEX_SECONDS:
            self._too_slow[outcome.check] = outcome
        return outcome

    def extracted(self, reply: str) -> str | None:
        """What --extract takes from the reply, or None if it finds no match."""
        try:
            return last_group(self.grader.extract, reply) if self.grader.extract else reply
        except TimeoutError:
            raise _runaway(reply) from None

    def _frames_in(self, reply: str) -> Iterator[tuple[str, str]]:
        try:
            found = [*pattern(self.grader.extract).finditer(reply, timeout=limits.REGEX_SECONDS)]
        except TimeoutError:
            raise _runaway(reply) from None
        if found and (last := found[-1])[1] is not None:
            yield reply[last.start() : last.start(1)], reply[last.end(1) : last.end()]
            yield reply[: last.start(1)], reply[last.end(1) :]  # a lookaround needs more context

    @cached_property
    def _frames(self) -> list[tuple[str, str]]:
        """Text to put before and after an answer, so that --extract finds it."""
        found = (f for reply in self._replies[:_MOST_SAMPLES] for f in self._frames_in(reply))
        shortest = sorted(dict.fromkeys([("", ""), *found]), key=lambda f: len(f[0] + f[1]))
        return shortest[:_MOST_FRAMES]

    def framed(self, text: str) -> str | None:
        """A reply from which --extract takes this text, or None if no known format gives one."""
        if not self.grader.extract:
            return text
        for before, after in self._frames:
            taken = self.extracted(reply := before + text + after)
            if taken is not None and taken.strip(" .") == text.strip(" ."):
                return reply
        return None


@lru_cache(maxsize=256)
def _bare(check: Check) -> Check:
    return Check(check.kind, check.expected)


class Subject:
    """One case under audit, with a right reply whose parts can be replaced by wrong ones.

    `seen` holds real replies to the case. They show its format, and may be wrong answers.
    """

    def __init__(self, trials: Trials, case: Case, seen: Sequence[str]) -> None:
        self.trials, self.case, self.seen = trials, case, seen
        registry = trials.grader.registry
        self.paid = [check for check in case.checks if is_judged(registry, check)]
        self.unembedded = trials.grader.needs_embedder(case) and not trials.similarity
        self.free = [check for check in case.checks if check not in self.paid]
        self.fields = list(dict.fromkeys(check.field for check in case.checks))
        self._alone: dict[Check, Case] = {}
        self.meanings = {c: meaning_of(registry, c, seen, self.accepts) for c in case.checks}
        self.answers = {check: m.answer for check, m in self.meanings.items() if m.answer}

    def _outcome(self, check: Check, reply: str, *, extract: bool) -> Outcome:
        if (case := self._alone.get(check)) is None:
            is_alone = self.case.checks == (check,)
            case = self.case if is_alone else replace(self.case, checks=(check,))
            self._alone[check] = case
        return self.trials.outcome(case, reply, extract=extract)

    def objection(self, reply: str, checks: Sequence[Check]) -> Outcome | None:
        """The first check that fails, or else one that gave no verdict. None if all pass."""
        undecided = None
        for check in checks:
            outcome = self._outcome(check, reply, extract=True)
            if outcome.status == "fail":
                return outcome
            if outcome.status != "pass":
                undecided = undecided or outcome
        return undecided

    def passes(self, reply: str, checks: Sequence[Check]) -> bool:
        """Whether the reply passes all of these checks."""
        return self.objection(reply, checks) is None

    def _holds(self, check: Check, value: Any) -> bool:
        """Whether a check passes on what --extract would leave."""
        return self._outcome(check, as_text(value), extract=False).status == "pass"

    def accepts(self, check: Check, text: str) -> bool:
        """Whether a check passes when its field holds this text."""
        return self._holds(_bare(check), text)

    def rejects(self, field: str, value: Any) -> bool:
        """Whether a text check on the field fails this value. Faster than grading a whole reply."""
        if not field or not isinstance(value, str):
            return False
        return any(
            self._outcome(_bare(check), value, extract=False).status == "fail"
            for check in self.free
            if check.field == field and not self.meanings[check].traits.json_field
        )

    def answers_for(self, field: str) -> list[str]:
        """The distinct texts that the field's checks ask for."""
        return list(dict.fromkeys(text for c, text in self.answers.items() if c.field == field))

    @cached_property
    def passing_reply(self) -> str | None:
        """A real reply that passes the free checks, if one is known."""
        return next((reply for reply in self.seen if self.passes(reply, self.free)), None)

    @cached_property
    def right(self) -> Any:
        """The best right reply that can be built: a real one, with its failing fields corrected."""
        reply = self.passing_reply or next(iter(self.seen), "")
        text = self.trials.extracted(reply) or ""
        value = as_json(text) if text else None
        if not isinstance(value, dict | list):
            with_tools = self.trials.grader.tools and any(self.fields)
            value = {"text": text, "tool_calls": []} if with_tools else text
        if self.passing_reply is not None:
            return value
        for field in sorted(self.fields, key=len):
            checks = [check for check in self.free if check.field == field]
            if not all(self._holds(check, value) for check in checks):
                part: Any = " ".join(self.answers_for(field))
                for stated in (self.meanings[check].example for check in checks):
                    part = part if stated is None else merged(part, stated)
                if not field and isinstance(value, dict) and isinstance(part, dict):
                    part = value | part
                if part != "" or field:
                    value = placed(value, steps(field), part)
        return value

    @cached_property
    def unmet(self) -> list[Check]:
        """The free checks that even `right` fails."""
        if self.passing_reply is not None:
            return []
        return [check for check in self.free if not self._holds(check, self.right)]

    def reply_with(self, field: str, value: Any) -> str | None:
        """The right reply with this value in the field. None if --extract could not find it."""
        return self.trials.framed(as_text(placed(self.right, steps(field), value)))

    def _hides_weakness(self, unmet: Check) -> bool:
        """Whether wrong replies may fail this check only because no right one was known."""
        others = [c for c in self.free if c != unmet and overlap(c.field, unmet.field)]
        if any(len(check.field) > len(unmet.field) for check in others):
            return True
        if self.meanings[unmet].traits.takes_schema:  # its wrong replies come from the schema
            return any(not self.meanings[check].forbids for check in others)
        return not self.meanings[unmet].forbids and not self.accepts(unmet, OFF_TOPIC)

    def lacks_right_reply(self) -> bool:
        """Whether wrong replies might fail only for their format, which would prove nothing."""
        if any(map(self._hides_weakness, self.unmet)):
            return True
        if not self.trials.grader.extract or self.passing_reply is not None:
            return False
        return self.trials.framed(as_text(self.right) or OFF_TOPIC) is None

    def checks_for(self, field: str) -> list[Check]:
        """This field's checks, and the free checks that the right reply passes."""
        own = [check for check in self.case.checks if overlap(check.field, field)]
        return own + [check for check in self.free if check not in (*own, *self.unmet)]
