"""`label` ignores what wraps a label, and keeps the marks that are part of it."""

import random
from itertools import permutations

import pytest
from harness import ROOT

from evalsheet import passes
from evalsheet.usercode.environment import imports_from

ALIKE = [
    ("<18", ">18", "18", "~18", "-18", "18+", "18%", ".18", "#18", "18'"),
    ("A", "A-", "A+", "A*", "A'", "A#", "-A"),
    ("O", "O-", "O+"),
    ("$5", "-$5", "<$5", ">$5"),
    ("NET", ".NET", "@NET", "/NET", "_NET"),
    ("[0,1)", "(0,1]"),
]
WRAPPERS = ["**{}**", "__{}__", "`{}`", '"{}"', "“{}”", "«{}»", "「{}」", "[{}]", "{}.", "{}。"]
WRAPPERS += [r"\({}\)", r"\[ {} \]", r"\boxed{{{}}}", r"\text{{{}}}", "<b>{}</b>"]
LINES = ["{}", "- {}", "* {}", "• {}", "## {}", "```\n{}\n```"]


@pytest.mark.parametrize(("reply", "label"), [p for kin in ALIKE for p in permutations(kin, 2)])
def test_a_mark_with_meaning_makes_another_label(reply, label):
    assert not passes(reply, label, "label", suite=ROOT)
    assert passes(reply, label, "not_label", suite=ROOT)


@pytest.mark.parametrize(
    ("reply", "label", "passed"),
    [
        ("**Positive.**", "positive", True),
        ("> 'Positive'!", "positive", True),
        ("<positive>", "positive", True),
        ("**Positive", "positive", True),
        ("¡Sí!", "sí", True),
        ("A)", "a", True),
        ("$$A$$", "a", True),
        ("$$$", "$", False),
        ("Why?", "why?", True),
        ("İPTAL", "iptal", True),
        ("A–", "A-", True),
        ("> 18", ">18", True),
        ("> 18", "18", False),
    ],
)
def test_wrapping(reply, label, passed):
    assert passes(reply, label, "label", suite=ROOT) is passed


@pytest.mark.parametrize(
    "reply", ["~~Positive~~", "-Positive", "Positive*", "Positive 👎", "**Positive?**"]
)
def test_an_unknown_mark_on_a_word_fails_either_way(reply):
    assert not any(passes(reply, "positive", kind, suite=ROOT) for kind in ("label", "not_label"))


@imports_from(ROOT)  # once, or each `passes` would spend its time searching the folder
def test_no_wrapping_changes_a_label():
    rng = random.Random(1)
    for _ in range(2000):
        label, other = rng.sample(rng.choice(ALIKE), 2)
        reply = label.swapcase()
        for wrapper in rng.sample(WRAPPERS, rng.randint(0, 3)):
            reply = wrapper.format(reply)
        reply = rng.choice(LINES).format(reply)
        assert passes(reply, label, "label", suite=ROOT), reply
        assert not passes(reply, other, "label", suite=ROOT), reply
