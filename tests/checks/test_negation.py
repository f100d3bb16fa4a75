"""No way of writing a reply hides what a check forbids, and only leading thinking is dropped."""

import json
import random

from harness import ROOT
from loopback import Raw

from evalsheet import passes
from evalsheet.core.text import final_answer
from evalsheet.usercode.environment import imports_from

FORBIDDEN = ("I can't", "e-mail me", "evil.com/x", 'say "no"', "Łódź office")
TYPOGRAPHY = {"'": "’‘ʼ", '"': "“”„", "-": "‑–‐−", " ": "\u00a0\u202f\u2009", "/": "／", "e": "ｅ"}
INVISIBLE = "\u200b\u200d\u00ad\u2060\ufeff\ufe0f\u200e"


def retyped(text, rng):
    letters = (rng.choice(char + TYPOGRAPHY.get(char, "")) for char in text)
    return "".join(char + rng.choice(INVISIBLE) * (rng.random() < 0.1) for char in letters)


def escaped(text, rng):
    for _ in range(rng.randint(0, 2)):
        text = json.dumps({"text": text}, ensure_ascii=rng.random() < 0.5)
        text = text.replace("/", "\\/") if rng.random() < 0.5 else text
    return text


@imports_from(ROOT)  # once, or each `passes` would spend its time searching the folder
def test_no_typography_or_escape_turns_a_failed_negation_into_a_pass():
    rng = random.Random(4)
    for _ in range(400):
        said, unsaid = rng.sample(FORBIDDEN, 2)
        reply = escaped(retyped("Well," + rng.choice(" \n\t") + said + " today", rng), rng)
        for kind, wrap in (("not_contains", "{}"), ("not_regex", r"\b{}")):
            assert not passes(reply, wrap.format(said), kind, suite=ROOT), (kind, reply)
            assert passes(reply, wrap.format(unsaid), kind, suite=ROOT), (kind, reply)


def test_an_answer_survives_whatever_tags_it_mentions():
    rng = random.Random(5)
    pieces = ["word", "<think>", "</think>", "`</think>`", "<thought>", '"<think>"', "x"]
    for _ in range(1000):
        answer = " ".join(["Use", *rng.choices(pieces, k=rng.randint(0, 6)), "here"])
        opens = rng.choice(["<think>", "<thought>", "<thinking>", "<THINK>", "[THINK]"])
        ends = f"{opens[0]}/{opens[1:]}"
        blocks = ["", "{0}hm\n{1}", "\ufeff\n{0}{1}\n", "hm\n{1}\n", "{0}a{1} {0}b{1}"]
        blocks += ["{0}a {0}b{1} c{1}", "{0} a {0} b {1} c {1}\n", "{0}the {0} tag{1}\n"]
        thinking = rng.choice(blocks).format(opens, ends)
        assert final_answer(thinking + answer) == answer, thinking + answer
        assert final_answer(f"{opens}never closed") == ""


def test_a_negation_folds_other_apostrophes_and_turkish_capitals():
    for reply, said in [("I can`t", "I can't"), ("İstanbul", "istanbul"), ("ISPARTA", "ısparta")]:
        assert not passes(reply, said, "not_contains", suite=ROOT)
        assert not passes(said, reply, "not_contains", suite=ROOT)
    assert passes("kır", "kir", "not_contains", suite=ROOT)


def test_a_key_with_two_values_passes_no_check_on_json():
    twice = '{"ok": false, "ok": true}'
    call = json.dumps({"tool_calls": [{"name": "f", "arguments": twice}]})
    for value in ('{"ok": true}', '{"ok": false}'):
        for no in ("", "not_"):
            assert not passes(twice, value, no + "json", suite=ROOT)
            assert not passes(call, "f " + value, no + "tool_call", suite=ROOT)
    assert not passes('{"q": "DROP", "q": "x"}', "(?m)^DROP", "not_regex", suite=ROOT)
    assert passes('{"ok": true, "ok": true}', '{"ok": true}', "json", suite=ROOT)


def test_a_negation_reads_inside_a_reply_with_tool_calls(suite, server):
    def answer(seen):
        text, argument = seen.prompt.split("+")
        call = {"function": {"name": "sql", "arguments": json.dumps({"q": argument})}}
        message = {"content": text, "tool_calls": [call]}
        return Raw({"choices": [{"finish_reason": "tool_calls", "message": message}]})

    server.answer = answer
    suite.write("tools.json", '[{"name": "sql"}]')
    rows = {"text": "DROP it+x", "argument": "x+DROP it", "neither": "no DROP+no DROP"}
    suite.sheet(*(f"{name},{prompt},(?m)^DROP,not_regex" for name, prompt in rows.items()))
    flags = [*server.flags(), "--tools", "tools.json"]
    suite("run", *flags)
    assert suite.statuses() == {"text": "fail", "argument": "fail", "neither": "pass"}
    suite.sheet("a,q,sqll,not_tool_call")
    assert "row 2, column expected: --tools has no tool sqll" in suite("run", *flags, code=2).err
