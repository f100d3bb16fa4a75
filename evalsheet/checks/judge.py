"""The judge: its prompts, and how its score or choice is read. What is ambiguous gives None."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Json, Model, Question, Reply, Request
from evalsheet.core.text import digest, quoted, storable
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.failures import CallFailed
from evalsheet.settings import JUDGE, Settings
from evalsheet.sheet.prompts import Template

# A judge's prompt: a text file that a suite can override, filled with fenced text.

T = TypeVar("T")
_TOKENS_TO_THINK = 8192


def fenced(parts: Mapping[str, str]) -> dict[str, str]:
    """Wraps each text in tags that none of the texts holds, so that none can close its fence."""
    everything = "\n".join(parts.values())
    imitated = re.search(
        rf"<\s*/?\s*(?:{'|'.join(map(re.escape, parts))})", everything, re.IGNORECASE
    )
    mark = f"-{digest(everything)[:12]}" if imitated else ""
    return {name: f"<{name}{mark}>\n{text}\n</{name}{mark}>" for name, text in parts.items()}


class JudgePrompt:
    """`prompts/judge_NAME.txt` in the suite, or else the `NAME.txt` beside this file."""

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

    def fill(self, **parts: str) -> str:
        return self.template.fill(fenced(parts))


def read_verdict(reply: Reply, parse: Callable[[str], T | None]) -> T | None:
    """A verdict that was cut off or refused may lack the part that would have changed it."""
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


# Tells the verdict that a judge gives from one that it only quotes, by where it stands.

Pairs = list[tuple[str, object]]

# These two limits keep the time linear. A reply past either has no clear verdict.
_LONGEST = 100_000
_MOST_CANDIDATES = 50

_OBJECT = "\ufffc"  # holds the place of a JSON object in the prose
_DECODER = json.JSONDecoder(object_pairs_hook=lambda pairs: (pairs,), strict=False)  # keeps repeats
_OPENING = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)""")
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_TOKEN = re.compile(rf"{_STRING}|[{{}}]", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])", re.DOTALL)
_BAD_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_FLAT = re.compile(r"\{[^{}]*+\}")
_LOOSE_KEY = re.compile(r"""(?:\A|,)\s*+["']?(\w++)["']?\s*+:""")

_VERDICT = (
    r"(?:(?:final|overall|requested|json) )*"
    r"(?:verdict|evaluation|assessment|grade|grading|score|rating|judge?ment|json|result"
    r"|decision|conclusion|winner)"
)
# The whole of a clause with which a judge announces its own verdict.
_ANNOUNCEMENT = re.compile(
    rf"(?:here(?:['’]s| is) )?(?:(?:my |the )?{_VERDICT}|(?:my|final|my final) (?:answer|response))"
    r"(?: (?:in|as) json(?: format)?| (?:of|for|based on) the \w+)?(?: is)?(?: as follows)?"
    r"|here (?:it is|you go)|answer"
    r"|(?:let me|i(?:['’]ll|['’]d| will| would)?) (?:grade|rate|score|evaluate|assess)"
    r"(?: it| this| the \w+)?(?: as follows)?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?:[.!?。][\"'”’)]?|</\w+>)\Z")
_LIST_LINE = re.compile(r"[-•]|\d+[.)] |\w+(?: \w+)?: ")
_REASON_LABEL = re.compile(r"(?:reason(?:ing)?|explanation|rationale|justification) ?:", re.I)


def _json_object(text: str, start: int) -> tuple[Pairs, int] | None:
    """The object that opens at `start`, and its end. A slip of syntax is forgiven."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            source = _TRAILING_COMMA.sub(r"\1", text[start : token.end()])
            try:
                (pairs,) = _DECODER.decode(_BAD_ESCAPE.sub(lambda m: m[1] or r"\\", source))
            except (ValueError, RecursionError):
                break
            return pairs, token.end()
    if flat := _FLAT.match(text, start):  # single quotes, bare keys, or a quote left unescaped
        parts = _LOOSE_KEY.split(flat[0][1:-1])
        values = [part.strip(" \t\n,\"'") for part in parts[2::2]]
        return list(zip(parts[1::2], values, strict=True)), flat.end()
    return None


@dataclass(frozen=True)
class JudgeReply:
    """A reply as its outermost JSON objects, and the prose around them without its Markdown."""

    text: str
    objects: list[Pairs]
    prose: str

    def is_own(self, start: int, end: int, *, is_bare: bool = False) -> bool:
        """Whether this part of the prose is announced as the verdict, or else stands alone.

        A bare object, one with no reason, is what a judge quotes from an output that cheats. So it
        must open the reply, or close it after a finished sentence.
        """
        before, after = self.prose[:start].rstrip(" \n-•["), self.prose[end:].lstrip(" \n.]")
        line = before.rpartition("\n")[2]
        if re.match(r"[ \]]*[a-z,;?\"'”]", self.prose[end : end + 9]):  # its sentence goes on
            return False
        if not before or _ANNOUNCEMENT.fullmatch(re.split(r"[.!,] ", line)[-1].rstrip(": ")):
            return True
        starts_a_line = "\n" in self.prose[len(before) : start]
        after_an_item = starts_a_line and (_LIST_LINE.match(line) or line.endswith(_OBJECT))
        is_last = not after or bool(_REASON_LABEL.match(after))
        stands_alone = starts_a_line and not is_bare
        if line.endswith(":"):  # it introduces something other than the verdict
            return False
        if _SENTENCE_END.search(line) or after_an_item:
            return is_last or (stands_alone and not after[0].islower())
        return is_last and stands_alone

    def any_is_own(self, statements: Iterable[re.Match[str]]) -> bool:
        return any(self.is_own(*found.span()) for found in islice(statements, _MOST_CANDIDATES))

    def values(self, key: str) -> list[object]:
        return [value for pairs in self.objects for name, value in pairs if name == key]

    def has_own_object(self, key: str) -> bool:
        places = re.finditer(_OBJECT, self.prose)
        return any(
            key in keys and self.is_own(*place.span(), is_bare="reason" not in keys)
            for place, keys in zip(places, map(dict, self.objects), strict=True)
        )

    @property
    def reason(self) -> str:
        given = [value for value in self.values("reason") if isinstance(value, str)]
        labelled = re.search(r"\breason\W{0,2}:\W*(.*)", self.text, re.IGNORECASE | re.DOTALL)
        return storable(given[-1] if given else labelled[1] if labelled else self.text).strip()


def read_reply(text: str) -> JudgeReply | None:
    if len(text) > _LONGEST:
        return None
    objects: list[Pairs] = []
    pieces, done, at = [], 0, 0
    for _ in range(_MOST_CANDIDATES):
        if not (opening := _OPENING.search(text, at)):
            break
        at = opening.end()
        if found := _json_object(text, opening.start()):
            objects.append([(key.lower(), value) for key, value in found[0]])
            pieces.append(text[done : opening.start()])
            done = at = found[1]
    else:
        return None
    prose = _OBJECT.join(piece.replace(_OBJECT, "") for piece in [*pieces, text[done:]])
    prose = re.sub(r"(?m)^\* ", "- ", prose)
    prose = re.sub(r"```[a-zA-Z]*|[*`#]|(?<![^\W_])_|_(?![^\W_])", "", prose)
    lines = (" ".join(line.split()) for line in prose.splitlines())
    return JudgeReply(text, objects, "\n".join(filter(None, lines)))


# Reads a 1-5 score out of a judge's reply. What is ambiguous gives None, never a guess.

_NUMBER = r"[-+−]?(?<!\d)\d++(?:[.,]\d++)?"
_SCALE = re.compile(
    r"(?:\bon an? (?:scale (?:of|from) )?)?\(?\b1 ?(?:-|–|to) ?5\b\)?(?: scale)?,?", re.IGNORECASE
)
_OTHER_SCALE = re.compile(
    r"(?:\bout of|/|\bscale of|\b[01] ?(?:-|–|to)) ?(?:10|100|ten)\b|\b(?:10|100|ten)[- ]point",
    re.IGNORECASE,
)
# A JSON key or a line's label that states the scale.
_SCALE_NAME = (
    r"(?:score.?)?(?:max(?:imum)?|out.?of|scale|range|total|possible|denominator)"
    r"(?:.?(?:score|points|possible|value|rating|max))*"
)
_SCALE_LINE = re.compile(rf"^[-•( ]*{_SCALE_NAME}(?: is|:| =)? (?=\d)([^\n.]*)", re.I | re.M)
# A score that is no number, or a refusal to give one, takes back any that was given.
_WITHHELD = re.compile(
    rf"""(?:^|[.!?,;]\ )[-•\ ]*(?:(?!for|of)\w+\ )?"?(?:score|rating|grade)"?\ ?[:=]
         (?:\ ?+(?![\["'(]*(?:{_NUMBER}|\ufffc))[^\n] | \n(?:n/?a|none|null|unknown)\b)
      | \bI\ (?:cannot|can['’]t|am\ unable\ to)\ (?:score|grade|rate)\b""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_OUTPUT = r"(?:it|this|(?:the|this)\ (?:output|response|reply|answer))"
# A whole sentence that gives a score and says nothing else, except perhaps why.
_STATEMENT = re.compile(
    rf"""(?:^|(?<=[.!?]\ )|(?<=^[-•]\ ))\ ?
    (?:(?:overall|therefore|so|thus|hence|based\ on\ (?:this|the\ rubric)),?[ ]
      | [^.\n]{{1,200}},\ so\ (?=I\b))?
    (?P<lead>
        (?:(?:my|the|final|overall|rubric)\ )*"?(?:score|rating|grade)"?(?:\ is|\ of)?\ *[:=]?
      | I(?:['’]d|['’]ll|\ would|\ will)?\ (?:give|rate|score|assign)(?:\ {_OUTPUT})?
        (?:\ as)?(?:\ an?)?(?:\ (?:score|rating)\ of)?
      | {_OUTPUT}\ (?:gets|deserves|earns|receives|merits)\ an?(?:\ (?:score|rating)\ of)?
    )?
    [\ \n]?(?:\[\[?|(?P<quote>["']))?(?P<score>{_NUMBER})
    (?P<top>\ ?(?:/|out\ of)\ ?5|\ \(out\ of\ 5\))?(?(quote)["']|\]{{0,2}})
    (?: \ ?(?:[-–—]\ ?|\((?=[^()\n]{{1,200}}\)(?:\.|$))|,?\ (?=because|since)|[,;|]\ (?=reason))
        (?!(?:or|to|if|but|unless|maybe|perhaps|out|of|on|max\w*)\b)[a-z][^\n.]{{0,300}}+
    )?
    \ ?(?=[.!]?$|(?(lead)|(?(top)|(?!)))[.!]\ (?!or\b|maybe|perhaps))""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# Anything that might be a score. It never gives the verdict, but it must not contradict it.
_MENTION = re.compile(
    rf"\b(?:score|rating|grade|gives?|gets?|deserves?|rate)\b[^\n\d]{{0,16}}?({_NUMBER})"
    rf"|({_NUMBER}) ?(?:/|out of) ?5\b"
    r"|\b(?:final answer|verdict) ?: ?(\d)\W*\Z",
    re.IGNORECASE,
)
_VALID = {text: n for n in range(1, 6) for text in (str(n), f"{n}.0")}


def _has_other_scale(reply: JudgeReply) -> bool:
    stated = [v for pairs in reply.objects for key, v in pairs if re.fullmatch(_SCALE_NAME, key)]
    ends = (re.findall(r"\d+(?:\.\d+)?", str(v)) for v in stated + _SCALE_LINE.findall(reply.prose))
    is_ours = all({_VALID.get(end) for end in scale} in ({5}, {1, 5}) for scale in ends)
    return not is_ours or bool(_OTHER_SCALE.search(reply.prose))


def parse_score(text: str) -> tuple[int, str] | None:
    if (reply := read_reply(text)) is None:
        return None
    reply = replace(reply, prose=_SCALE.sub("", reply.prose))
    statements = list(_STATEMENT.finditer(reply.prose))
    # A bare number further down may be anything, such as the answer to a sum.
    clear = [found for found in statements if found["lead"] or found["top"] or not found.start()]
    if not (reply.has_own_object("score") or reply.any_is_own(clear)):
        return None
    numbers = [str(value).strip() for value in reply.values("score")]
    numbers += [found["score"] for found in statements]
    numbers += ["".join(groups) for groups in _MENTION.findall(reply.prose)]
    scores = {_VALID.get(number) for number in numbers}
    in_doubt = len(scores) != 1 or _has_other_scale(reply) or _WITHHELD.search(reply.prose)
    score = None if in_doubt else scores.pop()
    return None if score is None else (score, reply.reason)


# Asks a judge to score an output against a rubric, a reference answer or a source.

_SCORE = {"score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}}  # Anthropic drops minimum/maximum
RUBRIC = "rubric"
# Each prompt's name, and what it calls the text that the output is held against.
PROMPTS = {RUBRIC: "rubric", "matches_reference": "reference", "faithful": "source"}


def has_a_score(reply: Reply) -> bool:
    return read_verdict(reply, parse_score) is not None


class RubricJudge:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.prompts = {
            name: JudgePrompt(folder, name, ("input", "output", part), _SCORE)
            for name, part in PROMPTS.items()
        }
        self._settings, self._options = settings, settings.request_options(JUDGE)

    def request(self, question: Question, repeat: int = 0) -> Request:
        prompt, against = self.prompts[question.kind], {PROMPTS[question.kind]: question.rubric}
        return Request(
            prompt.fill(input=question.input, output=question.output, **against),
            options=self._options,
            schema=prompt.schema,
            repeat=repeat,
        )

    def ask(self, model: Model, request: Request) -> tuple[int, str]:
        """The score and the reason. Raises NoVerdict."""
        return ask_for_verdict(model, request, parse_score, self._settings)


# Asks a judge which of two outputs is better. What is ambiguous gives None, never a guess.

_WINNER = {"winner": {"type": "string", "enum": ["A", "B", "tie"]}}
_SWAPPED = {"A": "B", "B": "A", "tie": "tie"}
_CHOICE = r"(?:(?:output|answer|response)[ _]?)?[\"'(\[]{0,2}(a|b|tie)\b[\"')\]]{0,2}"
_ALONE = re.compile(rf"{_CHOICE}(?: is better| wins)?\.?", re.IGNORECASE)
# A whole line, since "Winner: A or B" and "Winner: a close call" name no winner.
_LABELLED = re.compile(
    r"^(?:the |final )?(?:winner|verdict)(?: is:?| ?[:=])(.*)", re.IGNORECASE | re.MULTILINE
)
# These never give the verdict, but they must not contradict it.
_MENTIONED = re.compile(
    r"\b(A|B)\)? (?:is (?:\w+ly |much |the )?(?:better|best|winner)|wins)\b"
    r"|\b(?i:winner|verdict|prefer|choose|pick)\b[^\n.]{0,20}?\b(A|B|tie)\b"
    r"|\b(?i:is|it's) a (tie)\b"
)


def _choice(value: object) -> str | None:
    match = _ALONE.fullmatch(value.strip()) if isinstance(value, str) else None
    return None if match is None else {"a": "A", "b": "B"}.get(match[1].lower(), "tie")


def parse_winner(text: str) -> tuple[str, str] | None:
    if (reply := read_reply(text)) is None:
        return None
    labelled = list(_LABELLED.finditer(reply.prose))
    alone = [reply.prose] if _choice(reply.prose) else []
    if not (alone or reply.has_own_object("winner") or reply.any_is_own(labelled)):
        return None
    named = [*alone, *reply.values("winner"), *(line[1] for line in labelled)]
    named += ["".join(groups) for groups in _MENTIONED.findall(reply.prose)]
    winners = {_choice(value) for value in named}
    winner = winners.pop() if len(winners) == 1 else None
    return None if winner is None else (winner, reply.reason)


def has_a_choice(reply: Reply) -> bool:
    return read_verdict(reply, parse_winner) is not None


class PairwiseJudge:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.prompt = JudgePrompt(folder, "pairwise", ("input", "output_a", "output_b"), _WINNER)
        self._settings, self._options = settings, settings.request_options(JUDGE)

    def ask(self, model: Model, input: str, a: str, b: str, swap: bool) -> tuple[str, str]:
        """The winner (A is `a`, even when `swap` shows it second) and why. Raises NoVerdict."""
        first, second = (b, a) if swap else (a, b)
        request = Request(
            self.prompt.fill(input=input, output_a=first, output_b=second),
            options=self._options,
            schema=self.prompt.schema,
        )
        winner, reason = ask_for_verdict(model, request, parse_winner, self._settings)
        return _SWAPPED[winner] if swap else winner, reason
