"""Where a reply marks its answer, with a box, `####`, "the answer is" or bold, and its label."""

import re
from collections import deque
from itertools import islice
from typing import NamedTuple

from evalsheet.core.labels import bare_label

# Where a reply marks its answer: with a box, `####`, "the answer is" or bold. Each check frees a
# reply of markup in its own way. So the marks are first turned into flags, which survive that, and
# are then read off as places in the plain text.

SETTLE = 'Ask for a marked answer, such as "The answer is …", or use --extract'
BOX, LEAD, BOLD, _END = FLAGS = "\ufdd0\ufdd1\ufdd2\ufdd3"  # Unicode keeps these for inner use
MOST = 200  # of a reply's marks or values, only the last are weighed
CONCLUDING = re.compile(
    r"(?i)\b(?:so(?! far)|therefore|thus|hence|finally)\b"
    r"|(?:^|\. )(?:now|in total|altogether)\b|所以"
)

_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
# A quick sign of each kind of mark, its pattern, and the same with flags.
_FLAGGED = [
    (sign, re.compile(found), flagged)
    for sign, found, flagged in [
        *((flag, flag, "") for flag in FLAGS),
        ("box", rf"\\(?:boxed|fbox) ?{_BRACED}", rf"{BOX}\g<0>{_END}"),
        ("<answer>", r"(<answer>)([^<]++)(?=</answer>)", rf"\1{BOX}\2{_END}"),
        # Four hashes start a Markdown heading too, as in "#### 1. Add" or "#### 2024 Sales".
        (
            "####",
            r"(?m)(####(?<!#####)) ?(?=[*\\$€£ −-]{0,6}\d)((?:[^\sA-Z]| (?<![.):] )){1,40}+)$",
            rf"\1 {BOX}\2{_END}",
        ),
        (
            "answer",
            r"(?im)(?:\b(?<!wrong )(?<!incorrect )(?<!your )answer"
            r"(?:(?: to (?:the|this|your) \w+)? (?:is|would be|will be)\b[*_]*+:?|[*_\"]*+ ?[:=])"
            r"|^#+ (?:final )?answer$|^\*\*(?:final )?answer\*\*$)[*_]*+(?=\s)"
            r"|\banswer:(?=\w)",
            rf"\g<0>{LEAD}{_END}",
        ),
        ("答案", "答案[是为為:：]", rf"\g<0>{LEAD}{_END}"),
        ("**", r"\*\*(?<!\d\*\*)([^*\n]++)\*\*", rf"**{BOLD}\1{_END}**"),
        ("__", r"__(?<!\w__)([^_\n]++)__", rf"__{BOLD}\1{_END}__"),
        ("</", r"(<(b|strong)>)([^<]++)(?=</\2>)", rf"\1{BOLD}\3{_END}"),
        ("bf{", r"\\(?:textbf|mathbf)\{[^{}]*+\}", rf"{BOLD}\g<0>{_END}"),
    ]
]
_NEXT_QUESTION = re.compile(r"\n[\W_]{0,8}(?:Q|Question|Problem)[*_\]]*[:\]]")


class Mark(NamedTuple):
    """A stretch that a reply marks as its answer. A LEAD is empty: the answer follows it."""

    start: int
    end: int
    kind: str


def flagged(reply: str) -> str:
    """The reply with flags round each mark, cut before a new question that follows its answer."""
    lower = reply.lower()
    for sign, found, flag in _FLAGGED:
        reply = found.sub(flag, reply) if sign in lower else reply
    first = re.search(f"[{BOX}{LEAD}]", reply)
    more = first and _NEXT_QUESTION.search(reply, first.end())
    return reply[: more.start()] if more else reply


def marks_in(text: str) -> tuple[str, list[Mark]]:
    """Flagged text without its flags, and the marks in order. A bold heading marks nothing."""
    opened: list[tuple[int, str]] = []
    bold: deque[Mark] = deque(maxlen=MOST)
    others: deque[Mark] = deque(maxlen=MOST)
    for earlier, flag in enumerate(re.finditer(f"[{FLAGS}]", text)):
        if flag[0] != _END:
            opened.append((flag.start() - earlier, flag[0]))
        elif opened:
            start, kind = opened.pop()
            (bold if kind == BOLD else others).append(Mark(start, flag.start() - earlier, kind))
    text = re.sub(f"[{FLAGS}]", "", text)
    return text, sorted([*others, *(mark for mark in bold if not _is_heading(text, mark))])


def _is_heading(text: str, mark: Mark) -> bool:
    inside, before = text[mark.start : mark.end], text[max(0, mark.start - 12) : mark.start]
    opens_line = re.search(r"(?:\A|\n)[\W\d]*\Z", before)
    return bool(
        inside.endswith(":")
        or re.match(r"(?i)step \d|\d\d?[.)] ", inside)
        or (opens_line and re.match(r"[*_]*:", text[mark.end : mark.end + 4]))
    )


# The label that a reply gives: all of it, or the part that it marks or opens with.

QUESTION = re.compile("[?？؟]")
_LONGEST_REPLY = 100_000  # characters, in which a label is looked for
_FENCED = re.compile(r"\s*+(```|~~~)[\w-]*+[ \t]*+\n(.*\S)\s*\1\s*", re.DOTALL)
_KIND = (
    r"(?:(?:the|my) )?(?:(?:final|correct|overall|predicted) )?(?:answer|label|category|class"
    r"|classification|sentiment|intent|verdict|decision|prediction|result|topic|priority|language"
    r"|option|choice)"
)
# A label ends with its sentence, or where its explanation starts.
_LABEL = (
    r"(?P<label>[^\n]{1,80}?)(?=(?:[.!][*_\"']*+)?[ \t]*+(?:\n|\Z)|[.!][*_\"']*+ | [-—] |—| \("
    r"|,? (?:because|since)\b|, as\b|(?:(?<=\byes)|(?<=\bno)|(?<=\btrue)|(?<=\bfalse))[*_]*+, )"
)
_NAMED = re.compile(
    rf"(?im)(?:^[-#>*_ ]{{0,8}}+|[.!] [*_]*+|\b(?:so|therefore|thus|i'd say|i think),? )"
    rf"{_KIND}"
    rf"(?:(?: of th\w+ \w+)? is\b[*_]*+:?|[*_]*+(?::| -))[*_]{{0,2}}(?=\s)\s{{1,9}}+{_LABEL}"
)
_OPENING = re.compile(
    r"(?i)(?!(?:sure|okay|hello|hi|thanks?|certainly|of course)\b)"
    r"(?:(?:(?:this|that)(?: \w+)?|it|the \w+(?= is [^.\n]++\.?\Z)"
    r"|the (?:e-?mail|message|text|review|statement|ticket))"
    r"(?: is|'s) (?:classified as )?(?-i:an? )?|i(?: would|'d)? classify (?:this|it)(?: \w+)? as )?"
    rf"{_LABEL}"
)
_ONE_LINE = re.compile(
    r"\(?([A-Z])[).] (?!.*\b[A-Z][).] ).+"  # C) Paris
    r"|\*\*([^*:\n]++)\*\*: (?!(?i:not?)\b)(?:\w+ ){2}.+"  # **Spam**: it asks for money
    r"|[*_]*+(?!(?i:not?)\b)[^\W\d]++[*_]*+:(?:\*\*)? ([^\s:]++(?: [^\s:]++)?)"  # Severity: high
)
_OPTION = re.compile(r"(?m)^[*_]*+\(?([A-Z])[).] (?=\S)")
_YES_OR_NO = re.compile(r"(?i)(?:yes|no|true|false)[,.!] ")
_BEFORE_BOLD = re.compile(r"(?:\A|\n|[.!:] |\b(?:is|as|be|under|to)(?: an?| the)? )[*_\"']*\Z")
_DOUBT = re.compile(
    r"(?i)n't\b|\b(?:not|never|no|if|whether|either|could|might|may|unless|unlikely)\b"
)
_CHOICE = re.compile(r"(?i)[*_\"']*+(?:\?|,? \(?(?:or|and|but|if|unless|is not|isn't)\b| ?/)")
_SECOND_THOUGHT = re.compile(
    r"(?i)[.!,\n(—-] ?(?:but )?(?:actually|wait|or|no,|correction|on second thought|just kidding)\b"
)
_EXPLANATION = re.compile(r"\W*+(?:[^\s,.]++,? ){2}\S")  # three words, so no list of labels


def whole_label(reply: str) -> str:
    """The whole reply as a label, without a code fence or any other wrapping."""
    fenced = _FENCED.fullmatch(reply)
    return bare_label(fenced[2] if fenced else reply)


def names_its_label(reply: str) -> bool:
    """Whether the reply names its label in words, as in `Label: spam`."""
    return bool(_NAMED.search(reply))


def marked_labels(reply: str) -> set[str]:
    """The labels that a reply names or boxes, or else opens with or bolds. Empty if unsure."""
    if len(reply) > _LONGEST_REPLY:
        return set()
    text, marks = marks_in(flagged(reply.strip()))
    found = [each["label"] for each in islice(_NAMED.finditer(text), MOST)]
    found += [text[mark.start : mark.end] for mark in marks if mark.kind == BOX]
    lists_options = len(_OPTION.findall(text)) > 1
    if not (found or lists_options or _SECOND_THOUGHT.search(text)):
        for start, end, kind in () if _YES_OR_NO.match(text) else marks:
            sentence = re.split(r"[.!\n]", text[max(0, start - 200) : start])[-1]
            is_stated = _BEFORE_BOLD.search(sentence.lstrip()) and not _DOUBT.search(sentence)
            if kind == BOLD and is_stated:
                found += [""] if _CHOICE.match(text, end) else [text[start:end]]
        if not found and (line := _ONE_LINE.fullmatch(text)):
            found = [line[1] or line[2] or line[3]]
        if not found and (opening := _OPENING.match(text)):
            rest = text[opening.end() :]
            if re.match(r"(?i),? (?:only )?(?:if|unless)\b", rest):
                return set()
            if _EXPLANATION.match(rest) or (opening.start("label") and not bare_label(rest)):
                found = [opening["label"]]
    found = [label.removesuffix("**") for label in found]  # as in **Label: spam**
    found = [re.sub(r"\A[*_]*\(?([A-Z])\) (?!.*\b[A-Z]\)).+", r"\1", label) for label in found]
    labels = {"" if QUESTION.search(label) else bare_label(label) for label in found}
    return set() if "" in labels else labels
