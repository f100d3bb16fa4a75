"""The label that a reply gives: all of it, or the part that it marks or opens with."""

import re
from itertools import islice

from evalsheet.checks.marks import BOLD, BOX, MOST, flagged, marks_in
from evalsheet.labels import bare_label

QUESTION = re.compile("[?？؟]")
_LONGEST_REPLY = 100_000  # characters, in which a label is looked for
_FENCED = re.compile(r"\s*+(```|~~~)[\w-]*+[ \t]*+\n(.*\S)\s*\1\s*", re.DOTALL)
_KIND = (
    r"(?:(?:the|my) )?(?:(?:final|correct|overall|predicted) )?(?:answer|label|category|class"
    r"|classification|sentiment|intent|verdict|decision|prediction|result|topic|priority|language)"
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
    rf"(?: is|'s) (?:classified as )?(?-i:an? )?)?{_LABEL}"
)
_ONE_LINE = re.compile(
    r"\(?([A-Z])[).] (?!.*\b[A-Z][).] ).+"  # C) Paris
    r"|\*\*([^*:\n]++)\*\*: (?!(?i:not?)\b)(?:\w+ ){2}.+"  # **Spam**: it asks for money
    r"|[*_]*+(?!(?i:not?)\b)[^\W\d]++[*_]*+:(?:\*\*)? ([^\s:]++(?: [^\s:]++)?)"  # Severity: high
)
_BEFORE_BOLD = re.compile(r"(?:\A|\n|[.!:] |\b(?:is|as|be|under|to)(?: an?| the)? )[*_\"']*\Z")
_DOUBT = re.compile(r"(?i)n't\b|\b(?:not|never|no|if|whether|either|could|might|may|unless)\b")
_CHOICE = re.compile(r"(?i)[*_\"']*+(?:\?|,? \(?(?:or|and|but|if|unless|is not|isn't)\b| ?/)")
_SECOND_THOUGHT = re.compile(
    r"(?i)[.!,\n(—-] ?(?:but )?(?:actually|wait|or|no,|correction|on second thought|just kidding)\b"
)
_EXPLANATION = re.compile(r"\W*+(?:[^\s,.]++,? ){2}\S")  # three words, so no list of labels


def whole_label(reply: str) -> str:
    """The whole reply, without a code fence or any other wrapping."""
    fenced = _FENCED.fullmatch(reply)
    return bare_label(fenced[2] if fenced else reply)


def names_its_label(reply: str) -> bool:
    """Whether it says so in words, as in `Label: spam`."""
    return bool(_NAMED.search(reply))


def marked_labels(reply: str) -> set[str]:
    """Those that it names or boxes, or else opens with or puts in bold. Empty if it wavers."""
    if len(reply) > _LONGEST_REPLY:
        return set()
    text, marks = marks_in(flagged(reply.strip()))
    found = [each["label"] for each in islice(_NAMED.finditer(text), MOST)]
    found += [text[mark.start : mark.end] for mark in marks if mark.kind == BOX]
    if not found and not _SECOND_THOUGHT.search(text):
        for start, end, kind in marks:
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
    labels = {"" if QUESTION.search(label) else bare_label(label) for label in found}
    return set() if "" in labels else labels
