"""`number` reads the whole of a number, or calls it ambiguous."""

import random
from contextlib import suppress
from decimal import Decimal

import pytest
from harness import ROOT

from evalsheet import passes
from evalsheet.checks.number import number
from evalsheet.checks.registry import Context, Ungradable

READ = {
    "-5": [
        *("答案是-5", "答案是－５", "정답은-5", "\u20115", "\u20125", "−5", "− 5", "-\u200e5"),
        *(r"-\$5", "-**5**", "is**-5**", "_-5_", "-`5`", "-<b>5</b>", "&minus;5", "negative 5"),
        *(r"$\boxed{-5}$", r"-\boxed{\text{5}}", r"\(-5\)", "${-}5$", "$-5", "-€ 5", "-R$5"),
        *("-USD 5", "-₽5", "x = -5", "Step 1: -5", "from 3 to -5", "(-5)", '{"a":-5}', "负5"),
        *(r"-\,5", r"$-\;5$", r"\(- 5\)", r"\boxed{- 5}", "-5 [2]"),
    ],
    "5": [
        *("5", "5.", "5!", "**5**", "$5.00", "5%", "5th", "5x faster", "+5", "it is +5", "(5)"),
        *("- 5", "Sum:\n- 5", "Total - 5", "the total—5", "Step 1: 5", "Step 1 - 5", "2 + 3 = 5"),
        *("3-5", "3%-5%", "$3-$5", "ORD-5", "UTC+5", "a 5-year plan", "$5/month", "5 km/h"),
        *("5 m", "5m", "5 kg", "5kg", "5 K", "5 MB", "5 miles", "5 millimetres", "5 quarters"),
        *("5 m²", "5 m^2", r"5\,\text{cm}^{2}", r"5^\circ", r"\frac{10}{2} = 5", "5千克", "٥"),
        *("答案是5。", "答案是——5", "the fee ($5)", "1 2 5", "1, 3, 5", "#### 5", "ל-5", "~5"),
        *(r"\[ \boxed{5} \]", r"\boxed{\color{red}{5}}", "10 * 0.5 = **5**", "It is 5.¹"),
        *("5 [1]", "5 working days.[1][2]", "5 [1], [2]", "5[^1]", "5 [1, 2](http://a.b/3)", "[5]"),
        *("5【4:0†source】", "Step 2: [5]", "2 and 3 is [5]", "[[5]]", "It is $5!", "Not 4 but 5"),
        *("Like it or not, 5", "2 + 3 = 5!"),
    ],
    "1500": [
        *("1,500", "1\u202f500", "1\u00a0500", "1\u2009500", "1'500", "1’500", "1_500", "1.5e3"),
        *("1{,}500", r"1\,500", r"1,\!500", "١٬٥٠٠", "১,৫০০", "In 2020 1500 came"),
    ],
    "10000": ["10{,}000"],
    "0.5": [".5", "0{.}5", "٠٫٥", "０．５", "5e−1"],
}
AMBIGUOUS = [
    *("1/2", "1 / 2", "1⁄2", "**1**/**2**", "x/2", "4 out of 5", "2½", "2 ½", "3, or ¾", "3分之2"),
    *(r"\frac{3}{4}", r"\dfrac{3}{x}", r"\frac{x}{y+4}", r"\frac12", r"\boxed{\frac{3}{4}}"),
    *("2^3", "10^{-3}", "2**3", "2³", "5^n", "10<sup>3</sup>", "5 squared", "e^{2}", "101₂"),
    *("3 × 4", "3 x 4", "3x4", "3*4", r"3 \times 4", "3 + 4", "10 - 5", "10-5", "x − 5", "3 ± 1"),
    *("√2", r"\sqrt{2}", "sqrt(2)", "2π", r"2\pi", r"0.\overline{3}", "1e1000", "0x10", "1h30"),
    *("3:45", "10:30 pm", "2024-01-15", "5'10", "1 500", "10, 000", "1，500", "1,5", "1.2.3"),
    *("5 million", "5 Billion", "5k", "5M", "$5m", "5bn", "5 lakh", "5 dozen", "5万", "5 млн"),
    *("5 millones", "2 and a half", "2 thirds", "($5)", "$(5)", "Net: ($1,200)", "5-"),
    *("x = - 5", "It is —5", "--5", "3万5000"),
    *("not 5", "It is 4, not **5**", "It isn’t 5", "It can't be -5", "4 or 5", "$4 or maybe $5"),
    *("4 days (or 5)", "four or 5", "less than 5", "不是5", "$5!$", r"\boxed{5!}", r"10\,-\,5"),
    *("no more than 5", "around 3 to 5", "5 and up", "between 3 and 5", "1 in 4", "5 ft 10 in"),
]


@pytest.mark.parametrize(("value", "reply"), [(v, r) for v in READ for r in READ[v]])
def test_the_whole_number_is_read(value, reply):
    assert number(Context(actual=reply, expected=value)).passed


@pytest.mark.parametrize("reply", AMBIGUOUS)
def test_part_of_a_value_is_ambiguous(reply):
    with pytest.raises(Ungradable, match="ambiguous"):
        number(Context(actual=reply, expected="2"))
    assert not passes(reply, "987", "not_number", suite=ROOT)


def test_no_typography_or_markup_changes_a_number_and_no_part_stands_for_it():
    rng = random.Random(1)
    wrappers = ["{}", "**{}**", "_{}_", "`{}`", r"\boxed{{{}}}", r"\text{{{}}}", "<b>{}</b>"]
    sentences = ["{}", "It is {}.", "答案是{}。", "Step 2: {} kg", "7 or rather\n{}", "x = ${}$"]
    for _ in range(1000):
        size = Decimal(rng.randint(1, 10 ** rng.randint(1, 9))).scaleb(-rng.randint(0, 3))
        digits = f"{size:,f}".replace(",", rng.choice([",", "", "{,}", r"\,", "\u202f", "'"]))
        minus = rng.choice(["", "", "", *"-−–\u2010\u2011\u2012﹣－"])
        amount = minus + rng.choice(["", "$", r"\$", "€"]) + rng.choice(wrappers).format(digits)
        reply = rng.choice(sentences).format(rng.choice(wrappers).format(amount))
        assert number(Context(actual=reply, expected=f"{-size if minus else size:f}")).passed, reply
        larger = rng.choice(["3/{}", "2^{}", "{}²", "{} million", r"\frac{{1}}{{{}}}", "{}½"])
        reply = rng.choice(sentences).format(larger.format(rng.choice(wrappers).format(digits)))
        with pytest.raises(Ungradable, match="ambiguous"):
            number(Context(actual=reply, expected=f"{size:f}"))


def test_no_text_crashes_the_check_or_passes_for_a_digit_that_it_lacks():
    rng = random.Random(2)
    pieces = [*"019٥.,-−—$ '_^{}()*e/\n½²\u202f", r"\frac", r"\text{", "&#0;", "&#x110000;"]
    for _ in range(3000):
        reply = "".join(rng.choices(pieces, k=rng.randint(1, 10)))
        with suppress(Ungradable):
            assert "9" in reply or not number(Context(actual=reply, expected="9")).passed, reply
