"""The judge: its prompts, and how it is asked for a score or for the better of two outputs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from evalsheet.checks.verdicts import parse_score, parse_winner
from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Attachment, Json, Model, Question, Reply, Request, file_blocks
from evalsheet.core.text import digest, quoted
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.failures import CallFailed
from evalsheet.settings import JUDGE, Settings
from evalsheet.sheet.prompts import Template

T = TypeVar("T")
_TOKENS_TO_THINK = 8192

_SCORE = {"score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}}  # Anthropic drops minimum/maximum
RUBRIC = "rubric"
# Each prompt's name, and what it calls the text that the output is held against.
PROMPTS = {RUBRIC: "rubric", "matches_reference": "reference", "faithful": "source"}
FILES_AS_SOURCE = "The attached files are the source."  # of `faithful` with eval_files

_WINNER = {"winner": {"type": "string", "enum": ["A", "B", "tie"]}}
_SWAPPED = {"A": "B", "B": "A", "tie": "tie"}


def fenced(parts: Mapping[str, str], *, unread: bool = False) -> dict[str, str]:
    """Wraps each text in tags that none of the texts holds, so that none can close its fence.

    With `unread`, some text is a file's placeholder, and the file might hold any plain tag.
    """
    everything = "\n".join(parts.values())
    imitated = unread or re.search(
        rf"<\s*/?\s*(?:{'|'.join(map(re.escape, parts))})", everything, re.IGNORECASE
    )
    mark = f"-{digest(everything)[:12]}" if imitated else ""
    return {name: f"<{name}{mark}>\n{text}\n</{name}{mark}>" for name, text in parts.items()}


class JudgePrompt:
    """A judge's prompt: the suite's `prompts/judge_NAME.txt`, or else our `prompts/NAME.txt`."""

    def __init__(self, folder: Path, name: str, parts: Sequence[str], answer: Json) -> None:
        own = folder / "prompts" / f"judge_{name}.txt"
        self.is_own = own.exists()
        path = own if self.is_own else Path(__file__).with_name("prompts") / f"{name}.txt"
        self.template = Template(read_text(path).rstrip("\n"), parts, shown(path))
        if unused := [p for p in parts if p != "input" and p not in self.template.columns]:
            raise InputError(f"{shown(path)} never shows the judge {{{unused[0]}}}. Add it.")
        # A schema fixes the order of the keys, so it follows the order in which the prompt asks.
        keys = sorted([*answer, "reason"], key=lambda key: self.template.text.rfind(f'"{key}"'))
        self.schema = {
            "type": "object",
            "properties": {key: answer.get(key, {"type": "string"}) for key in keys},
            "required": keys,
            "additionalProperties": False,
        }

    def fill(self, parts: Mapping[str, str], files: Sequence[Attachment], under: str) -> str:
        """The prompt with each part in its place, inside a fence. Text files join part `under`."""
        if not (blocks := file_blocks(files)):
            return self.template.fill(fenced(parts))
        shown = fenced({**parts, under: "\n\n".join([parts[under], *blocks])}, unread=True)
        before = "" if under in self.template.columns else f"{shown[under]}\n\n"
        return before + self.template.fill(shown)


def read_verdict(reply: Reply, parse: Callable[[str], T | None]) -> T | None:
    """Parses a complete reply. One that was cut off may lack the part that changes its verdict."""
    return parse(reply.text) if reply.ending == "complete" else None


def with_more_room(request: Request, settings: Settings) -> Request:
    """What to ask after a cut-off verdict: a judge that thinks first needs a larger limit."""
    if "judge_max_tokens" in settings.given:
        return request
    options = {**request.options, "max_tokens": _TOKENS_TO_THINK}
    return replace(request, options=options, stands_for=request)


def ask_for_verdict(
    judge: Model, request: Request, parse: Callable[[str], T | None], settings: Settings
) -> T:
    """Asks once more if the verdict cannot be read, and then gives up rather than guess."""
    larger = with_more_room(request, settings)
    for last in (False, True):
        try:
            reply = judge(request)
        except NoVerdict as error:
            cut_off = isinstance(error, CallFailed) and error.kind == "cut_off"
            if last or not cut_off or larger is request:
                raise NoVerdict(
                    f"{error} (judge)".replace("--max-tokens", "--judge-max-tokens")
                ) from None
        else:
            if (verdict := read_verdict(reply, parse)) is not None:
                return verdict
            cut_off = reply.ending == "cut_off"
        request = larger if cut_off else request
    if reply.ending == "refused":
        raise NoVerdict("the judge gave no verdict: its reply was filtered")
    hint = "; raise --judge-max-tokens" if reply.ending == "cut_off" else ""
    raise NoVerdict(f"the judge gave no readable verdict, twice: {quoted(reply.text, 300)}{hint}")


def has_a_score(reply: Reply) -> bool:
    """Whether a judge's reply holds a readable score, and so is worth caching."""
    return read_verdict(reply, parse_score) is not None


def has_a_choice(reply: Reply) -> bool:
    """Whether a judge's reply holds a readable winner, and so is worth caching."""
    return read_verdict(reply, parse_winner) is not None


class RubricJudge:
    """Scores an output against a rubric, a reference answer or a source."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.prompts = {
            name: JudgePrompt(folder, name, ("input", "output", part), _SCORE)
            for name, part in PROMPTS.items()
        }
        self._settings, self._options = settings, settings.request_options(JUDGE)

    def request(self, question: Question, repeat: int = 0) -> Request:
        """The request that puts this question to the judge."""
        prompt, against = self.prompts[question.kind], PROMPTS[question.kind]
        said = question.input
        for number, file in enumerate((f for f in question.files if not f.is_text), 1):
            said = said.replace(file.mention, f"[attachment {number}]")  # a name may be a hint
        parts = {"input": said, "output": question.output, against: question.rubric}
        under = against if question.rubric == FILES_AS_SOURCE else "input"
        return Request(
            prompt.fill(parts, question.files, under),
            options=self._options,
            schema=prompt.schema,
            repeat=repeat,
            files=question.files,
        )

    def ask(self, model: Model, request: Request) -> tuple[int, str]:
        """The score and the reason. Raises NoVerdict."""
        return ask_for_verdict(model, request, parse_score, self._settings)


class Pair(NamedTuple):
    """Two outputs for one input."""

    input: str
    a: str
    b: str
    files: tuple[Attachment, ...] = ()


class PairwiseJudge:
    """Picks the better of two outputs."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.prompt = JudgePrompt(folder, "pairwise", ("input", "output_a", "output_b"), _WINNER)
        self._settings, self._options = settings, settings.request_options(JUDGE)

    def ask(self, model: Model, pair: Pair, swap: bool) -> tuple[str, str]:
        """The winner (A is `a`, even when `swap` shows it second) and why. Raises NoVerdict."""
        first, second = (pair.b, pair.a) if swap else (pair.a, pair.b)
        parts = {"input": pair.input, "output_a": first, "output_b": second}
        request = Request(
            self.prompt.fill(parts, pair.files, "input"),
            options=self._options,
            schema=self.prompt.schema,
            files=pair.files,
        )
        winner, reason = ask_for_verdict(model, request, parse_winner, self._settings)
        return _SWAPPED[winner] if swap else winner, reason
