"""The `number` check: the number that a reply gives as its answer, within a tolerance.

That is the one which it marks, or else the one that its last sentence with a number states.
"""

import re
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, Decimal, localcontext

from evalsheet.checks.marks import BOLD, BOX, CONCLUDING, LEAD, SETTLE, Mark, flagged, marks_in
from evalsheet.checks.numerals import Numeral, numerals_in, plain_text, stated, value_of
from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.core.records import Verdict
from evalsheet.core.text import clip, quoted

_LONGEST_SENTENCE = 400  # characters
_SENTENCE_END = re.compile(r"\n|[.!?](?<!\bapprox\.)(?<!\bRs\.)\)? |[。！？]")
_PREPOSITION = (
    r"(?:after|before|in|into|for|over|during|within|per|on|at|with|by|from|to|across|among|since"
    r"|(?<!out )of|every|each|including|using)"
)
_LEAD_IN = r" ?(?:(?:about|approximately|roughly|around|exactly|only|just|still|now) )?[-−~$\[ ]*\Z"

# These are searched for in the part of its sentence that comes before a numeral.
_REMARK = re.compile(
    r"(?i)\((?!.*\))(?!.*= ?\$?\Z)|\bstep \Z"
    r"|\A\W*(?:note|(?:to |let's |let me )?(?:double.)?(?:check|verify)|verification)\b"
)
_REASON = re.compile(
    r"(?i)(?:\w|[%),])(?<!\band)(?<!\bbut)(?<!\bso),? (?:because|since|if|when|assuming|given"
    r"|while|whereas|compared|(?<=, )(?:not|as))\b(?!.*\bso\b)"
    r"|\b(?:takes?|took|needs?|costs?) (?:\w+ )?\$?[\d.,]+(?: \w+){0,2} to [a-z](?!.*\bso\b)"
)
_KNOWN = re.compile(  # "the 3 boxes", COVID-19, and "After 3 days" at the start
    rf"(?i)\b(?:the|all|these|those|his|her|their|its|your) \$?\Z|[a-z]-\Z"
    rf"|(?:\A\W*|\b(?:so|therefore|thus),? ){_PREPOSITION} \$?\Z"
)
_CIRCUMSTANCE = re.compile(
    rf"(?i)\b{_PREPOSITION}(?: (?:an?|day|week|month|year|age|page))?{_LEAD_IN}"
)
_RESULT = re.compile(rf"(?i)(?:=|\b(?:equals|total of|to get)){_LEAD_IN}")
_STATED = re.compile(
    rf"(?i)(?:\A\W*|[=:是为]|'s|\b(?:is|are|was|were|be|has|have|equals|total of|left with"
    r"|needs?|costs?|ha(?:s|ve) \w+ed))"
    rf"{_LEAD_IN}"
)
_SUMMING_UP = re.compile(r"(?i)\b(?:total|altogether|in all|now|left|remain)")
_LOOKS_BACK = re.compile(r"(?i)\W*(?:that|this)\b")
_UNSURE = re.compile(r"(?i)\b(?:whether|(?:by|in) contrast|would have)\b")
_TAKEN_BACK = re.compile(r"(?i)(?:that|this|which|it)(?:'s| is| was) (?:wrong|incorrect|not right)")
_ONE_OF_TWO = re.compile(r"\d%?(?: [a-z]+){0,2},? and (?:[a-z] ?= ?)?[-−$]?\Z")

_NEW_CLAUSE = re.compile(
    r"(?i);|\b(?:so|but|and|then)\b|，"
    rf"|, (?!(?:which is|an?|up|down|{_PREPOSITION})\b)"
)
_OPERAND = re.compile(r"%?\)?(?: [a-z]+)? ?[-−+×x÷/] ?\(?\$?\d")
_COMPARISON = re.compile(r"%?(?: \w+){1,2} than\b")
_STARTS_AT_ONCE = re.compile(
    r"(?i)[\s:\"'$\[~−-]{0,12}(?:(?:about|approximately|roughly|exactly|[a-z] ?=) ?[ $−-]{0,3})?"
)


class _Ambiguous(Exception):
    """Holds the numerals that are in doubt."""


def _target(expected: str) -> tuple[Decimal, Decimal]:
    number, *tolerance = re.split(r"\+/?-|±", plain_text(expected), maxsplit=1)
    return value_of(number), abs(value_of(tolerance[0])) if tolerance else Decimal(0)


def _value(numeral: Numeral) -> Decimal | str:
    return value_of(signed) if (signed := stated(numeral)) else numeral.digits


def _lead_up(numeral: Numeral) -> str:
    """Its sentence, as far as the numeral."""
    start = max(0, numeral.start - _LONGEST_SENTENCE)
    return _SENTENCE_END.split(numeral.text[start : numeral.start])[-1]


def _follows(words: re.Pattern[str]) -> Callable[[Numeral], bool]:
    return lambda numeral: bool(words.search(_lead_up(numeral)))


def _without(numerals: list[Numeral], test: Callable[[Numeral], object]) -> list[Numeral]:
    """Those that fail the test, or all of them if none does."""
    return [numeral for numeral in numerals if not test(numeral)] or numerals


def _since(ending: re.Pattern[str], numerals: list[Numeral]) -> list[Numeral]:
    """Those in the same sentence, or clause, as the last."""
    text, first = numerals[-1].text, len(numerals) - 1
    while first and not ending.search(text, numerals[first - 1].end, numerals[first].start):
        first -= 1
    return numerals[first:]


def _is_aside(numeral: Numeral) -> bool:
    """In brackets, a note, a check or a comparison, or a count of steps or decimal places."""
    lead_up = _lead_up(numeral)
    numbers_an_item = re.fullmatch(r"[#\s]*", lead_up) and re.match(r"[.)] \S", numeral.after)
    is_in_a_list = numbers_an_item and re.search(r"(?m)^[# ]*1[.)] ", numeral.text[:5000])
    is_a_precision = re.match(r" (?:decimal|significant|d\.?p\b|s\.?f\b)", numeral.after)
    compares = re.search(r"which is \$?\Z", lead_up) and _COMPARISON.match(numeral.after)
    return bool(is_in_a_list or is_a_precision or compares or _REMARK.search(lead_up))


def _of_sentence(numerals: list[Numeral], given: set[str]) -> Numeral:
    """The one that the last sentence states, as against its reasons and circumstances."""
    clause = _since(_NEW_CLAUSE, _without(_since(_SENTENCE_END, numerals), _follows(_REASON)))
    results = [n for n, numeral in enumerate(clause) if _follows(_RESULT)(numeral)]
    clause = _without(clause[results[-1] :] if results else clause, _follows(_KNOWN))
    clause = _without(clause, lambda numeral: re.match("-[a-z]", numeral.after))  # an 8-hour shift
    *earlier, last = _without(clause, lambda numeral: _OPERAND.match(numeral.after))
    rivals = [numeral for numeral in earlier if _value(numeral) != _value(last)]
    subjects = [n for n in rivals if _follows(_STATED)(n) and re.search(r"\w", _lead_up(n))]
    trails = _follows(_CIRCUMSTANCE)(last) and not _follows(_RESULT)(last)
    if not (rivals if trails else subjects):
        return last
    if len(new := _without([*rivals, last], lambda numeral: numeral.digits in given)) == 1:
        return new[0]
    heads = _without(rivals, _follows(_CIRCUMSTANCE))
    if trails and len(heads) == 1 and _follows(_STATED)(heads[0]):
        return heads[0]
    raise _Ambiguous(rivals[-1], last)


def _concludes(numeral: Numeral) -> bool:
    sentence = _lead_up(numeral) + _SENTENCE_END.split(numeral.after)[0]
    return bool(CONCLUDING.search(sentence) or _SUMMING_UP.search(sentence))


def _overlooked(found: Numeral, numerals: list[Numeral], given: set[str]) -> list[Numeral]:
    """The earlier numerals that may be the answer, where the one found only comments on it."""
    if _concludes(found):
        return []
    others = [n for n in numerals if n.start < found.start and _value(n) != _value(found)]
    others = [n for n in others if stated(n) and n.digits not in given]
    if found.digits in given:
        return [n for n in others if n == numerals[0]]
    if _follows(_RESULT)(found):
        return []
    sentence = _since(_SENTENCE_END, numerals)
    if _follows(_STATED)(found):
        return [n for n in others[:1] if _concludes(n) and n not in sentence]
    in_words = (n for n in others if re.search("[a-z]", n.text[n.end : found.start]))  # not 1, 3, 5
    return [n for n in in_words if _follows(_STATED)(n) and (given or n in sentence)]


def _unmarked(numerals: list[Numeral], given: set[str]) -> Numeral:
    """The last sentence must be a conclusion, or an earlier one may have given the answer."""
    found = _of_sentence(numerals, given)
    if rivals := _overlooked(found, numerals, given):
        raise _Ambiguous(rivals[-1], found)
    if _follows(_ONE_OF_TWO)(found):
        raise _Ambiguous(found)
    earlier = numerals[: -len(_since(_SENTENCE_END, numerals))]
    claims = [n for n in earlier if _follows(_STATED)(n) and stated(n)]
    lead_up = _lead_up(found)
    if not claims:
        return found
    is_an_afterthought = _LOOKS_BACK.match(lead_up) or _concludes(claims[-1])
    ends_the_working = _follows(_RESULT)(claims[-1]) and not _follows(_CIRCUMSTANCE)(found)
    ends_the_working &= "\n\n" in found.text[claims[-1].end : found.start]
    is_stated = (_STATED.search(lead_up) or ends_the_working) and not is_an_afterthought
    is_worked_out = _RESULT.search(lead_up) or (given and found.digits not in given)
    if is_stated or is_worked_out or _concludes(found):
        return found
    if _value(found) in (_value(claims[0]), _value(claims[-1])):
        return found
    raise _Ambiguous(claims[-1], found)


def _under(mark: Mark, text: str, given: set[str]) -> tuple[Numeral, bool] | None:
    """The numeral that a mark points to, and whether it declares that to be the answer."""
    start, end = mark.start, mark.end
    if mark.kind == LEAD:
        at_once = _STARTS_AT_ONCE.match(text, start)
        start = at_once.end() if at_once else start
        stop = _SENTENCE_END.search(text, start, start + _LONGEST_SENTENCE)
        end = stop.start() if stop else start + _LONGEST_SENTENCE
    if not (inside := numerals_in(text, start, end)):
        return None
    first = inside[0]
    if mark.kind == LEAD and first.start == start and not _OPERAND.match(first.after):
        if _follows(_ONE_OF_TWO)(inside[:2][-1]):
            raise _Ambiguous(first, inside[1])
        return None if _is_aside(first) else (first, True)
    found = _of_sentence(_without(inside, _is_aside), given)
    if found != first and (_follows(_ONE_OF_TWO)(found) or re.search(r"\d, \Z", found.before)):
        raise _Ambiguous(first, found)
    is_title = re.search(r"[A-Za-z]{2} .*\Z", text[start : found.start]) and not (
        _follows(_STATED)(found) or re.search(r"[.!]", text[found.end : end + 1])
    )
    if mark.kind == BOLD and is_title and re.match(r"\s*\n.*\d", text[end : end + 200], re.DOTALL):
        return None
    return found, mark.kind == BOX


def _emphasised(marked: list[Numeral], numerals: list[Numeral], given: set[str]) -> Numeral:
    """Bold is used for the steps of a sum too, so it yields to a conclusion that comes later."""
    together = _without(_since(_SENTENCE_END, marked), _follows(_REASON))
    together = _without(_without(together, _follows(_KNOWN)), _follows(_CIRCUMSTANCE))
    *others, found = _without(together, lambda numeral: _OPERAND.match(numeral.after))
    is_worked_out = _follows(_RESULT)(found) or re.search(r"\bso\b", _lead_up(found)[1:])
    if any(_value(other) != _value(found) for other in others) and not is_worked_out:
        raise _Ambiguous(others[-1], found)
    later = [numeral for numeral in numerals if numeral.start > found.start]
    is_a_step = _follows(_RESULT)(found) or len(set(map(_value, marked))) > 1
    results = [numeral for numeral in later if _follows(_RESULT)(numeral)]
    results += [n for n in later if CONCLUDING.search(_lead_up(n)[found.start - n.start :])]
    if is_a_step and not _concludes(found) and found not in _since(_SENTENCE_END, numerals):
        results += filter(_concludes, later[-1:])
    if not results or _value(found) in map(_value, results):
        return found
    if is_a_step and _concludes(later[-1]):
        return _unmarked(numerals, given)
    raise _Ambiguous(found, results[-1])


def _answer(text: str, marks: list[Mark], question: str) -> Numeral | None:
    if not (numerals := numerals_in(text)):
        return None
    if len(numerals) == 1:
        return numerals[0]
    given = {numeral.digits for numeral in numerals_in(question)}
    if alone := re.match(r"\W{0,4}\d[\d.,]*%?(?= ?\n\s*[^\W\d])", text):  # then an explanation
        marks = [Mark(0, alone.end(), BOLD), *marks]
    pointed = [found for mark in marks if (found := _under(mark, text, given))]
    if declared := [numeral for numeral, declares in pointed if declares]:
        if others := [n for n in declared if _value(n) != _value(declared[-1])]:
            raise _Ambiguous(others[-1], declared[-1])
        return declared[-1]
    numerals = _without(numerals, _is_aside)
    if marked := sorted({numeral for numeral, _ in pointed if not _is_aside(numeral)}):
        return _emphasised(marked, numerals, given)
    return _unmarked(numerals, given)


def _doubt(one: Numeral, other: Numeral | None = None) -> str:
    if other:
        return f"the reply is ambiguous: it may mean {clip(one.digits)} or {clip(other.digits)}"
    shown = (one.before[-12:] + one.digits + one.after[:12]).strip()
    return f"{quoted(shown)} is ambiguous, not one plain number"


@built_in("number", Traits("number"), _target)
def number(ctx: Context) -> Verdict:
    """The reply gives the expected number, within any tolerance."""
    target, tolerance = _target(ctx.expected)
    text, marks = marks_in(plain_text(flagged(ctx.actual)))
    try:
        if not (answer := _answer(text, marks, ctx.input)):
            raise Ungradable(f"expected {ctx.expected}, but the reply has no number")
        is_withdrawn = _follows(_UNSURE)(answer) or _TAKEN_BACK.search(
            text, answer.end, answer.end + _LONGEST_SENTENCE
        )
        if is_withdrawn or not (found := stated(answer)):
            raise _Ambiguous(answer)
    except _Ambiguous as doubt:
        raise Ungradable(f"expected {ctx.expected}; {_doubt(*doubt.args)}. {SETTLE}") from None
    with localcontext(prec=MAX_PREC, Emax=MAX_EMAX):
        if abs(value_of(found) - target) <= tolerance:
            return Verdict(True)
    which = "its answer" if numerals_in(text, answer.end) else "last number"
    return Verdict(False, f"expected {ctx.expected}, {which} is {clip(found)}")
