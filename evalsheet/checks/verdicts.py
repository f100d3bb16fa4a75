"""Reads a score from 1 to 5, or the winner of a pair, out of a judge's reply.

Where it stands tells the judge's own verdict from one that it only quotes. What is ambiguous gives
None, and never a guess.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from evalsheet.core.text import storable

Pairs = list[tuple[str, object]]

# These two limits keep the time linear. A reply past either has no clear verdict.
_LONGEST = 100_000
_MOST_CANDIDATES = 50

# JSON objects, and the prose that announces one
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

# Scores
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

# Winners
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
        """Whether any of these matches in the prose is the judge's own verdict."""
        return any(self.is_own(*found.span()) for found in islice(statements, _MOST_CANDIDATES))

    def values(self, key: str) -> list[object]:
        """Every value that the JSON objects give for this key."""
        return [value for pairs in self.objects for name, value in pairs if name == key]

    def has_own_object(self, key: str) -> bool:
        """Whether a JSON object with this key is the judge's own verdict."""
        places = re.finditer(_OBJECT, self.prose)
        return any(
            key in keys and self.is_own(*place.span(), is_bare="reason" not in keys)
            for place, keys in zip(places, map(dict, self.objects), strict=True)
        )

    @property
    def reason(self) -> str:
        """The reason that the judge gives, or else its whole reply."""
        given = [value for value in self.values("reason") if isinstance(value, str)]
        labelled = re.search(r"\breason\W{0,2}:\W*(.*)", self.text, re.IGNORECASE | re.DOTALL)
        return storable(given[-1] if given else labelled[1] if labelled else self.text).strip()


def _read_reply(text: str) -> JudgeReply | None:
    """Splits a reply into objects and prose. None if it is past either limit."""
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


def _has_other_scale(reply: JudgeReply) -> bool:
    stated = [v for pairs in reply.objects for key, v in pairs if re.fullmatch(_SCALE_NAME, key)]
    ends = (re.findall(r"\d+(?:\.\d+)?", str(v)) for v in stated + _SCALE_LINE.findall(reply.prose))
    is_ours = all({_VALID.get(end) for end in scale} in ({5}, {1, 5}) for scale in ends)
    return not is_ours or bool(_OTHER_SCALE.search(reply.prose))


def parse_score(text: str) -> tuple[int, str] | None:
    """The score from 1 to 5 and the reason, or None if the reply gives no clear score."""
    if (reply := _read_reply(text)) is None:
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


def _choice(value: object) -> str | None:
    match = _ALONE.fullmatch(value.strip()) if isinstance(value, str) else None
    return None if match is None else {"a": "A", "b": "B"}.get(match[1].lower(), "tie")


def parse_winner(text: str) -> tuple[str, str] | None:
    """A, B or tie, and the reason. None if the reply names no clear winner."""
    if (reply := _read_reply(text)) is None:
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
