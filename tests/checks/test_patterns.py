"""A sheet's regex means what it means to `re`."""

import random
import re
import warnings

import pytest

from evalsheet import pattern
from evalsheet.checks.patterns import matches_anything


@pytest.mark.parametrize(
    ("text", "reply", "found"),
    [
        ("Hello {s}", "Hello!", False),
        ("Hello {s}", "Hello {s}", True),
        ("(?:cat){e<=1}", "cut", False),
        ("/users/{id}", "/users/7", False),
        ("(?x) a # [ \n b{s}", "ac", False),
        (r"^\p{Lu}\P{Lu}{2}\N{DIGIT ONE}[{]$", "Łód1{", True),
    ],
)
def test_braces(text, reply, found):
    assert bool(pattern(text).search(reply)) is found


def test_a_posix_class_is_refused():
    with pytest.raises(ValueError, match=r"no \[:alpha:\] class"):
        pattern("[[:alpha:]]+")


def test_whatever_re_compiles_matches_the_same_text():
    rng = random.Random(1)
    pieces = [*"aseid1,{{}}[]()|*+?^$.-: \\", "{s}", "{e<=1}", "{1,2}", "{,}", "&&", "(?#[)"]
    compared = 0
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        try:
            with warnings.catch_warnings(action="ignore"):
                reference = re.compile(text)
        except re.error:
            continue
        compared += 1
        for reply in (text, "".join(rng.choices("ase1{}[] \n", k=6))):
            spans = [m and m.span() for m in (reference.search(reply), pattern(text).search(reply))]
            assert spans[0] == spans[1], (text, reply)
    assert compared > 1000


def test_which_patterns_match_anything():
    anything = [".*", "^.*$", "(?s)^.*$", "refund|", "|refund", "(yes)?", r"\d*", "^", "^no$|"]
    narrower = [".+", r"^\d*$", "^$", "^(?!.*sorry)", "^[^!]*$", "^.{0,200}$", r"\b", r"a\|"]
    assert [text for text in anything + narrower if matches_anything(text)] == anything


def test_a_pattern_that_matches_anything_draws_one_warning(suite):
    suite.sheet("a,q,refund|,regex,x,hi", "b,q,refund|,regex,x,hi", "c,q,.*,not_regex,x,hi")
    first, second = (line for line in suite("run").err.splitlines() if "matches anything" in line)
    assert '"refund|"' in first and "checks nothing" in first
    assert '".*"' in second and "fails every reply" in second
