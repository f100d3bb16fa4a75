"""What a numeral in a reply stands for.

The reply is first freed of typography and markup. A numeral is then read with its sign, unless the
text beside it makes it a bound, or part of something larger, such as a fraction or a power.
"""

import html
import re
import sys
import unicodedata
from collections import deque
from decimal import Decimal
from typing import NamedTuple

from evalsheet.checks.marks import FLAGS, MOST
from evalsheet.checks.readings import UNSPACED
from evalsheet.core.text import storable

_THIN = "\u202f"  # stands for every space that does not break
_FACTORIAL = "\u01c3"  # stands for a ! inside mathematics. Anywhere else, it is an exclamation
_SPELLINGS = {"−": "−➖˗⁒", "—": "—―⸺⸻﹘", "/": "⁄∕", ".": "٫", ",": "٬", "'": "’ʼ′", "×": "✕✖∗⋅"}
_FOLDED = {char: plain for plain, chars in _SPELLINGS.items() for char in chars}
_WRAPPER = r"\\(?:boxed|fbox|text[a-z]*|math[a-z]+|bm|boldsymbol|underline|num)(?:\{\w+\}(?=\{))?"
_MARKUP = [
    (re.compile(found), plain)
    for found, plain in [
        (r"<sup>", "^"),
        (r"<answer>", " "),
        (r"</answer>", ""),
        (r"</?(?:b|i|u|em|strong|code|mark|su[bp])>|\\(?:left|right|displaystyle|!)", ""),
        (r"\{([-−,.])\}|(?<=_)\{(\d+)\}", r"\1\2"),
        # In LaTeX a dash is a minus, whatever space follows it.
        (r"-(?:\\[,;: ]|\\(?:q?quad|thinspace) ?|~)++|(?:(?<=\{)|(?<=\\[(\[])) ?- ", "− "),
        (r"((?:[{$]|\\[(\[]) ?\d++)!(?= ?(?:[}$]|\\[)\]]))", rf"\1{_FACTORIAL}"),
        (r"\\[,;: ]|(?<=\d)~(?=\d{3})", _THIN),
        (r"\\(?=[-$%.*_])|\\color\{\w+\}", ""),
        *[(_WRAPPER + r" ?\{([^{}]*+)\}", r"\1")] * 3,  # they nest
        (r"\^\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot|div|pm)(?![a-z])", "×"),
        (r"\\approx|≈", "= "),
        (r"\b(?:round\w{0,3}(?: [\w.]{1,20}){0,2}?|adds? up|sums? up|comes?(?: out)?) to ", "= "),
        (r"(?<=\d)(?:\*\*?| \*\*? )(?=[-\d(])|(?<=[)a-z]) \* (?=\d)|(?<=\))\*(?=\d)", "×"),
        (rf"(?<=[^\W\d])[*`]{{1,3}}(?=[{FLAGS}]?[-−])", " "),
        (r"[*`]|(?<![\d_])_+|_(?!\d)|\\[][()]", ""),
        (rf"(?<!\d){_THIN}|{_THIN}(?!\d{{3}}(?!\d))|\t", " "),
        (rf" ([{FLAGS}]*+) +", r" \1"),
        # The exponent of a unit, as in 25 m^2, is no number of its own.
        (r"(?<![a-z])([kcm]?m|s|in|ft|yd|mi|units?)(?:\^\{?[-−]?[123]\}?|(?<=m)[23])(?!\d)", r"\1"),
    ]
]

# A citation such as [1], unless it stands where a value would: first, or after "is" or a colon.
_CITATION = re.compile(
    r"(?P<value>(?:^|[:=,\[(]|\b(?i:is|are|was|be|equals|gives|gets?|answer))"
    rf"[ {FLAGS}]{{0,5}}\[++(?!\^))"
    r"|(?:\[\^?\d{1,3}(?:[-,] ?\d{1,3}){0,20}\](?:\([^\s()]{1,500}\))?,?"
    r"|【\d[\d:]*†[^】]{0,99}】)+",
    re.MULTILINE,
)

_CURRENCY = r"(?:[A-Z]{0,3}\$|USD|EUR|GBP|JPY|CHF|INR|Rs\.?)"
_GROUPED = rf"['_{_THIN}]"
_NAME_OR_NUMERAL = re.compile(
    rf"(?P<name>(?<![\dA-Za-z\\])(?!(?:{_CURRENCY}|RM|Rp|kr|is)\d)"
    r"[A-Za-z]++\d[\dA-Za-z]*+|\b(?:GPT|COVID|Covid)-\d[\d.a-z]*+)|"
    rf"(?:\d|(?<![\w.])\.\d)(?:\d|[.,]\d|{_GROUPED}\d)*+(?:[eE][-−+]?\d{{1,3}}\b)?|[¼-¾⅐-⅞]"
)
_PLAIN = re.compile(
    rf"[-+]?(?:(?!0)\d{{1,3}}(,|{_GROUPED})\d{{3}}(?:\1\d{{3}})*|\d+|(?=\.))"
    r"(?:\.\d+)?(?:[eE][-+]?\d{1,3})?"
)
_DASH = re.compile(rf"(?P<dash>[-−—]+)(?P<gap> ?)(?:\$?{_CURRENCY} ?|[({{])?\Z")
_SIGN_WORD = re.compile(rf"(?:\b(?i:minus|negative) |[负負]|マイナス){_CURRENCY}?\Z")
_TOUCHES_ITS_NUMBERS = re.compile(f"[{UNSPACED}\uac00-\ud7a3]")
_RANGE_START = re.compile(r"(?P<chained>\d-)?(?P<start>\d[\d,]*(?:\.\d+)?)[%°$]? ?\Z")

_OPERAND = r"(?:[\d)}%π]|\b[a-z])"
_PART_AFTER = re.compile(  # what comes before a numeral that is only the end of a value
    rf"""(?: [/^√∛±÷×] | \+/?- | \d\ ?[x·] | \d:(?!\ ) | \d\ : | {_OPERAND}(?:\+|\ \+(?=\ )) | 分之
           | \d\ (?:out\ of|over|times|plus|minus|divided\ by|point) | (?:power|root)\ of
           | [<≤≥≠] | [<>!]= | \w\ > | (?<!\S)>(?!\ ) | \\(?:[lgn]eq?|[lg]t)
         )\ ?[({{]?[-−+]?\$?\Z
      | (?:\d[a-zA-Z]{{1,3}}[-−+]? | \d[万萬亿億千百만억천])\Z
      | (?:\\(?:[dtc]?frac|sqrt|binom|overline|bar|dot)|[}}^])\{{[^{{}}]*\Z
      | (?:\\[dtc]?frac|\\over|sqrt|\b(?:log|ln|exp|sin|cos|tan)(?=\())\ ?\(?\Z""",
    re.VERBOSE,
)
_PART_BEFORE = re.compile(  # what follows a numeral that is only the start of one
    r"""\)?[⁰¹²³⁴-⁹⁺⁻₀-₉^] | \}\{ | \.?\\(?:overline|bar|dot)\b | [\u0305\u0307\u01c3] | [-−]\.?\Z
      | [KMBT](?![^\W\d]) | :\d | [a-z]{1,3}\d | \ ?[¼-¾⅐-⅞] | \ \d+/\d
      | %?\ ?(?:[-−+×x·÷/±]|\+/?-|times|plus|minus|divided\ by)\ ?\(?\$?\d
      | \ ?(?: [/×]?\ ?(?:π|√|\\pi|\\sqrt|\\[dt]?frac) | k(?![^\W\d]) | [万萬亿億만억천]
             | [千百](?![克米瓦卡帕焦分]) )
      | [-\ ]?(?i: (?:hundred|thousand|dozen|lakh|crore|third|fifth|tenth)s\b
             | (?:hundred|thousand|dozen|lakh|crore|bn|mn|mln|mil|mio|mrd|squared|cubed)\b
             | (?:m|b|tr|quadr)ill?i?[oóõ]n\w* | milliard | milh[õã] | тыс | млн | млрд | миллион
             | and\ an?\ (?:half|third|quarter) | مليون | ألف | लाख | करोड़ | লাখ | কোটি )""",
    re.VERBOSE,
)
_SMALLER_UNIT = (
    r" ?(?:months?|weeks?|days?|h(?:ou)?rs?|min(?:ute)?s?|sec(?:ond)?s?|inch(?:es)?|in\b(?! \w)"
    r"|ounces?|oz|lbs?|pounds?|cents?|pence|[cm]?m|ml|g|grams?|s|(?:centi)?met(?:er|re)s?)\b|[分秒]"
)
_UNIT = (
    r"(?: ?(?:y(?:ea)?rs?|months?|weeks?|days?|h|h(?:ou)?rs?|min(?:ute)?s?|f(?:oo|ee)?t|yards?|lbs?"
    r"|pounds?|stone|kg|k?m|(?:kilo)?(?:gram|met(?:er|re))s?|lit(?:er|re)s?|dollars?|euros?)"
    r"\.?,? (?:and )?| and (?=\d+ cents)|小?[时時]间?|分钟?)"
)
# Pairs of the text before a numeral, and the numeral with what follows, that are unclear together.
_UNCLEAR_TOGETHER = [
    (re.compile(before), re.compile(after))
    for before, after in [
        (r"(?<![\w.,])\d{1,3}(?:[.,]\d{3})?[ ，]\Z", r"\d{3}(?!\d)"),  # 1 500
        (rf"\d{_UNIT}\Z", rf"[\d.]+(?:{_SMALLER_UNIT})"),  # 2 hours 30 minutes
        (r"\Z", rf"[\d.,]+{_UNIT}[\d.]+(?:{_SMALLER_UNIT})"),
        (r"\Z", r"1 in \d"),
        (r"\d, \Z", r"0\d\d(?!\d)"),  # 10, 000
        (rf"{_CURRENCY} ?\Z", r"[\d.,]+ ?(?i:mm?|b|t)\b"),  # $5m, where 5m alone is metres
        (r"(?:\$ ?\(|(?:\A|[:=]|\b(?:is|was)) ?\(\$)\Z", r"[\d.,]+\)(?!\$)"),  # a loss, in accounts
    ]
]
# Words that deny the numeral, or make it a bound or one choice of two.
_NOT_STATED_AFTER = re.compile(
    r"""(?: (?:\b(?:not|never|cannot)|n't)(?:\ (?:be|equal|equal\ to|exactly))?
          | (?:(?:\bnot|n't)\ (?:think|believe)|\bdoubt)\ (?:it's|\w+(?:\ \w+)?\ is)
          | \b(?:than(?:\ or\ equal\ to)?|instead\ of|between|up\ to|at\ (?:least|most)
             | (?<!left\ )over|under|above|below|beyond|exceed(?:s|ing)?|almost|nearly|within
             | (?:upwards|in\ excess|short|a\ m(?:in|ax)imum)\ of|as\ (?:many|much|few|little)\ as
             | mindestens|höchstens|(?:mehr|weniger)\ als|au\ (?:moins|plus)|(?:al|pelo)\ menos
             | (?:plus|moins|más|mais|menos)\ de|almeno|minstens )
          | \bbetween\ \S+(?:\ \w+)?\ and | (?<!from\ )(?<!from\ \$)(?<![\d.,])\d[\d.,]*%?\ to
          | (?:\d[%°]?(?:\ ?[a-z]+)?|\b(?:one|two|three|four|five|six|seven|eight|nine|ten)),?
            \ \(?n?or(?:\ (?:maybe|perhaps|possibly|[a-z]\ ?=))?
          | 不是 | 至少 | 最多 | 超过 | 不到 | \d\ ?或者?
        )\ ?[-−+]?\$?\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_NOT_STATED_BEFORE = re.compile(
    r"""%?(?: \+(?!\ ?[\d(]) | [-\ ]plus\b | \ to\ \$?\d++(?!\ (?:dec|sig)) | \w?以[上下内] )
      | %?(?:\ ?[a-z]+)?,?\ \(?
        (?: or\ (?:more|less|fewer|higher|lower|greater|above|below|over|under|longer)\b
          | (?:and\ (?:up|above|over|under|below)|at\ (?:the\ )?(?:least|most)
             | m(?:in|ax)imum|max|tops)(?!\ ?\w) )
      | (?P<unit>%|\ [a-z]+)?,?\ \(?or\ (?:maybe\ |perhaps\ |possibly\ )?[-−]?\$?\d[\d.,]*+
        (?:(?P=unit)|(?![%/]|\ [a-z]))  # in another unit, it is the same amount again
      | °?(?:\ ?\w+)?\ below\ zero
      | \ (?:is\ not|isn't|is\ wrong|is\ incorrect)\b""",
    re.VERBOSE | re.IGNORECASE,
)
_CONTEXT = 60  # characters on each side of the numeral


class Numeral(NamedTuple):
    """A numeral, by its place in plain text."""

    text: str
    start: int
    end: int

    @property
    def digits(self) -> str:
        """The numeral as it is written."""
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        """The text just before the numeral."""
        return self.text[max(0, self.start - _CONTEXT) : self.start]

    @property
    def after(self) -> str:
        """The text just after the numeral."""
        return self.text[self.end : self.end + _CONTEXT]


def _plain_character(match: re.Match[str]) -> str:
    char = match[0]
    if char in _FOLDED:
        return _FOLDED[char]
    if char != "，" and unicodedata.decomposition(char).startswith(("<wide>", "<small>")):
        char = unicodedata.normalize("NFKC", char)[0]
    plain = {"Pd": "-", "Sc": "$", "Cf": "", "Zs": " " if char == " " else _THIN}
    return plain.get(unicodedata.category(char), char)


def plain_text(text: str) -> str:
    """The text without escapes, markup or citations, and with plain signs and spaces."""
    text = storable(re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text))
    text = re.sub(r"&#?\w{2,8};", lambda entity: html.unescape(entity[0]), text)
    text = re.sub(r"[^\x00-\x7f]", _plain_character, text)
    for markup, plain in _MARKUP:
        text = markup.sub(plain, text)
    return _CITATION.sub(lambda found: found["value"] or " ", text)


def value_of(text: str) -> Decimal:
    """The value of a plain numeral, such as 1,250.5. Raises ValueError for any other text."""
    text = text.replace("−", "-").replace("$", "").strip()
    if not _PLAIN.fullmatch(text):
        raise ValueError("write a number with a decimal point, such as 1,250.5 or 3.14 +- 0.01")
    return Decimal(re.sub(f",|{_GROUPED}", "", text))


def _sign(before: str, size: Decimal) -> str | None:
    """`-`, nothing, or None if a dash before the numeral could be a minus or something else."""
    if not (found := _DASH.search(before)):
        return "-" if _SIGN_WORD.search(before) else ""
    dash, gap, lead = found["dash"], found["gap"], before[: found.start()]
    attached = bool(re.search(r"[\w)%°]\Z|\d\$\Z", lead))
    if (gap or attached) and (pair := _RANGE_START.search(lead)):
        rises = Decimal(pair["start"].replace(",", "")) < size  # 3-5, and not 10-5 or 2024-01-15
        return "" if rises and dash != "−" and not pair["chained"] else None
    if dash == "−":
        return None if re.search(rf"{_OPERAND}{gap}\Z", lead, re.ASCII) else "-"
    if gap:  # a bullet or a pause, except where only a value can come
        return None if re.search(r"(?:[=:({$]|\b(?:is|[xyzn])) ?\Z", lead) else ""
    if _TOUCHES_ITS_NUMBERS.match(lead[-1:]):
        return {"-": "-", "——": ""}.get(dash)
    if attached:  # ORD-12, or a pause
        return None if re.search(r"(?:\)|\b(?:is|[xyzn]))\Z", lead) and dash == "-" else ""
    return "-" if dash == "-" else None


def _is_unclear(before: str, numeral: str, after: str) -> bool:
    if _PART_AFTER.search(before) or _NOT_STATED_AFTER.search(before):
        return True
    if _PART_BEFORE.match(after) or _NOT_STATED_BEFORE.match(after):
        return True
    return any(
        left.search(before) and right.match(numeral + after) for left, right in _UNCLEAR_TOGETHER
    )


def numerals_in(text: str, start: int = 0, end: int = sys.maxsize) -> list[Numeral]:
    """The last numerals of a stretch of plain text. The 2 of CO2 is part of a name, and is none."""
    found = deque(_NAME_OR_NUMERAL.finditer(text, start, end), maxlen=MOST)
    return [Numeral(text, *each.span()) for each in found if not each["name"]]


def stated(numeral: Numeral) -> str | None:
    """The numeral with its sign. None if it is a bound, is denied, or is only part of a value."""
    before, digits, after = numeral.before, numeral.digits, numeral.after
    try:
        sign = None if _is_unclear(before, digits, after) else _sign(before, value_of(digits))
    except ValueError:
        return None
    return None if sign is None else sign + digits
