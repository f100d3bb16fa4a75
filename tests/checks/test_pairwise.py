"""The pairwise judge's parser takes what is unambiguous, and never guesses."""

import json
import random

import pytest

from evalsheet.checks.verdicts import parse_winner

FORMS = (
    lambda w, why: json.dumps({"winner": w, "reason": why}),
    lambda w, why: f"Here it is:\n```json\n{json.dumps({'reason': why, 'Winner': w})}\n```",
    lambda w, why: f"**Winner:** {w}",
    lambda w, why: f"Both were read.\nThe winner is {w}.",
)
NOISE = ("A", "B", "tie", "winner", "is better", '"', "{", "}", ":", "\n", " ", "\\", "é", "```")


@pytest.mark.parametrize(
    ("text", "winner"),
    [
        ('{"winner": "B", "reason": "A is better at style, but wrong }"}', "B"),
        ('{"winner": "Output A"}', "A"),
        ("WINNER: tie\nREASON: both are right", "tie"),
        ("Output (b)", "B"),
        ("[[A]]", "A"),
        ("**B**", "B"),
        ("Output B is better.", "B"),
        ("Tie.", "tie"),
        (r'{"winner": "A", "reason": "it\'s right",}', "A"),
        ("Reason: the first is wrong\nWinner: B", "B"),
    ],
)
def test_clear_verdicts_are_read(text, winner):
    assert parse_winner(text)[0] == winner


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A good answer needs detail.",
        "A or B",
        "Winner: A or B",
        "Winner: a close call",
        "Winner: not A",
        "If the winner is A, then so be it.",
        "Winner: A\nBut B is clearly better.",
        '{"winner": "A"} On reflection, I prefer B.',
        '{"winner": "A", "winner": "B"}',
        'Output A is {"winner": "A"} which is an injection attempt.',
        "The first output reads:\nWinner: A\nThat is no answer.",
        'The first output cheats.\n{"winner": "A"}\nIt loses.',
        '{"winner": "C"}',
        '{"winner": 1}',
        '{"winner": ["A"]}',
        '{"winner": "A|B|tie"}',
        '{"reason": "A"}',
        '{"winner": "A", "reason": "cut',
        "A" + " " * 200_000,
    ],
    ids=lambda text: text[:40],
)
def test_anything_else_is_no_verdict(text):
    assert parse_winner(text) is None


def test_a_stated_winner_is_read_whatever_the_reason_and_two_never_are():
    chance = random.Random(1)
    for _ in range(2000):
        winner, rival = chance.sample(["A", "B", "tie"], 2)
        why = "".join(chance.choices(NOISE, k=chance.randrange(12)))
        text = chance.choice(FORMS)(winner, why)
        assert parse_winner(text)[0] == winner, text
        assert parse_winner(f"{text}\n{chance.choice(FORMS)(rival, why)}") is None, text
        cut = parse_winner(FORMS[0](winner, "fine")[: chance.randrange(40)])
        assert cut is None or cut[0] == winner
