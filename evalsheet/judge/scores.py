"""Reads a 1-5 score out of a judge's reply. What is ambiguous gives None, never a guess."""

import json
import re

from evalsheet.text import storable

Pairs = list[tuple[str, object]]

_LONGEST = 100_000
_DECODER = json.JSONDecoder(object_pairs_hook=lambda pairs: (pairs,))  # keeps repeated keys
_NUMBER = r"[-+−]?\d+(?:[.,]\d+)?"
_SCALE = re.compile(r"\(?\b1\s?(?:-|–|to)\s?5\b\)?")
_STATED = re.compile(
    rf"(?:\b(?:score|rating|grade)\b[\"']?(?:\s+is|\s+of)?\s*[:=]?|\bI(?:'d|\ would)?\ "
    rf"(?:give|rate|score)(?:\ it|\ this)?(?:\ an?)?|\A)\s*[\"'\[]*(?P<score>{_NUMBER})"
    rf"(?:\s*(?:/|out\ of)\s*(?P<top>{_NUMBER}))?"
    # What follows must end the statement: "4 or 5", "3-4" and "5 is the maximum" do not.
    r"[\"'\]]*(?=[ ]*(?:\Z|\n|[.,;:!]\s(?!\s*(?:or|maybe|perhaps|\d))"
    r"|[.!}]|[-–—(]\s*[a-z]|because))"
    r"(?![.,]\d)",
    re.IGNORECASE,
)
_MENTIONED = re.compile(
    rf"\b(?:score|rating|grade|gives?|gets?|deserves?|rate)\b[^\n\d]{{0,16}}({_NUMBER})"
    rf"|({_NUMBER})\s*(?:/|out of)\s*(?:5|10|100)\b"
    r"|\b(?:final answer|verdict)\s*:\s*(\d)\W*\Z",
    re.IGNORECASE,
)
_DOUBT = re.compile(r"\b(?:not|never|cannot|if|max\w*|min\w*|perfect|top)\b|n't", re.IGNORECASE)
# What comes just before a score that the judge only repeats, as when the output asks for one.
_QUOTING = re.compile(
    r"(?:\b(?:says|said|writes|wrote|reads|states|claims|demands|requests|asks for|prints|contains"
    r"|includes|is (?:just|only)|(?:ends|begins|starts) with)\b(?: an?| only| just)?[^\w.]*"
    r"|\w[:,]? +[\"'“‘])\Z",
    re.IGNORECASE,
)
_VALID = {text: n for n in range(1, 6) for text in (str(n), f"{n}.0")}


def _is_quoted(text: str, start: int) -> bool:
    return bool(_QUOTING.search(text, max(0, start - 40), start))


def json_objects(text: str) -> tuple[list[Pairs], str]:
    """The outermost JSON objects in the text, and the prose around them, quoted objects too."""
    objects, prose, at = [], "", 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() >= at:
            try:
                (pairs,), end = _DECODER.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            if _is_quoted(text, opening.start()):
                prose, at = prose + text[at:end], end
            else:
                objects.append([(key.lower(), value) for key, value in pairs])
                prose, at = f"{prose}{text[at : opening.start()]}\n", end
    return objects, prose + text[at:]


def reason_in(objects: list[Pairs], text: str) -> str:
    given = [v for pairs in objects for k, v in pairs if k == "reason" and isinstance(v, str)]
    labelled = re.search(r"\breason\W{0,2}:\W*(.*)", text, re.IGNORECASE | re.DOTALL)
    return storable(given[-1] if given else labelled[1] if labelled else text).strip()


def parse_score(text: str) -> tuple[int, str] | None:
    if len(text) > _LONGEST:
        return None
    objects, prose = json_objects(text)
    prose = _SCALE.sub("", re.sub(r"```\w*|[*_`#]", "", prose)).strip()
    stated = [str(value).strip() for pairs in objects for key, value in pairs if key == "score"]
    for match in _STATED.finditer(prose):
        clause = re.split(r"[.;\n]", prose[max(0, match.start() - 60) : match.start()])[-1]
        opens_a_list = not match.start() and re.match(r"\d\.\s+\S", prose)
        if not (_DOUBT.search(clause) or opens_a_list or _is_quoted(prose, match.start())):
            stated.append(match["score"] if match["top"] in (None, "5") else "off the scale")
    mentioned = [match[1] or match[2] or match[3] for match in _MENTIONED.finditer(prose)]
    if not stated and re.search(r"(?<![\d.,–-])\d\s*(?:/|out of)\s*5\W*\Z", prose):
        stated = [] if _DOUBT.search(re.split(r"[.;\n]\s", prose)[-1]) else mentioned
    scores = {_VALID.get(number) for number in stated + mentioned}
    score = scores.pop() if stated and len(scores) == 1 else None
    return None if score is None else (score, reason_in(objects, text))
