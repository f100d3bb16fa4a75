"""A marked answer wins, a reply that can be read two ways fails, and so does its negation."""

import datetime
import importlib.util
import json

import pytest
from harness import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from evalsheet import passes
from evalsheet.checks.dates import day_of
from evalsheet.checks.evidence import for_the_judge
from evalsheet.checks.loading import load_registry
from evalsheet.checks.number import number
from evalsheet.checks.readings import is_blank
from evalsheet.checks.registry import Context, Ungradable
from evalsheet.core.records import Case
from evalsheet.errors import InputError
from evalsheet.usercode.environment import imports_from

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
CHINESE = "我们已经收到您的退货申请并将在五个工作日内处理完毕请您耐心等待如有疑问请随时联系客服谢谢"


@pytest.fixture(autouse=True, scope="module")
def _imports():
    with imports_from(ROOT):  # once, or each `passes` would spend its time searching the folder
        yield


def holds(kind, expected, reply, suite=ROOT):
    return passes(reply, str(expected), kind, suite=suite)


@pytest.mark.parametrize(
    ("kind", "expected", "reply"),
    [
        ("number", 975, "It will be **$975** after 3 years."),
        ("number", 64, "She pays **$64** in total for the 16 glasses."),
        ("number", 18, "#### 18\n\nTom has 5 pens and buys 7 more. How many has he?"),
        ("number", 44, "44 g of CO2"),
        ("number", 18, "After 3 days she has 18 eggs."),
        ("number", 3.14, "3.14, rounded to 2 decimal places"),
        ("contains", "I can't", "Sorry, I can’t."),
        ("contains", "I can’t", "Sorry, I can't."),
        ("contains", "10 kg", "It weighs 10\u00a0kg."),
        ("contains_all", "e-mail|I can't", "I can’t e\u2011mail"),
        ("date", "2024-03-05", "Order 12 may ship on March 5, 2024."),
        ("label", "spam", "```text\nspam\n```"),
        ("not_label", "spam", "Label: ham"),
        ("not_label", "spam", "Not spam."),
        ("not_exact_match", "yes", "No."),
        ("not_exact_match_cased", "Yes", "yes."),
        ("max_words", 5, "好的，谢谢。"),
        ("max_words", 44, CHINESE),
    ],
)
def test_a_right_reply_passes(kind, expected, reply):
    assert holds(kind, expected, reply)


@pytest.mark.parametrize(
    ("kind", "expected", "reply"),
    [
        ("number", 5, "At least 5"),
        ("number", 5, "5+"),
        ("number", 5, "I don't think it's 5"),
        ("number", 30, "2 hours 30 minutes"),
        ("number", 10, "8 (out of 10)"),
        ("number", 2, "44 g of CO2"),
        ("number", 3, "It will be **$975** after 3 years."),
        ("number", 3, "Total: 18\nTime taken: 3 s"),
        ("number", 12, "She had **12** apples. She bought 6 more. Now she has 18."),
        ("date", "2024-03-05", "prior to March 5, 2024"),
        ("date", "2024-03-01", "Add 30 days to **March 1, 2024**, so it is March 31, 2024."),
        ("not_label", "spam", "Label: spam"),
        ("not_label", "spam", "This is spam."),
        ("not_label", "spam", "Okay. I could not read the email."),
        ("not_exact_match", "yes", "Yes."),
        ("not_exact_match_cased", "Yes", "**Yes** 👍"),
        ("contains_cased", "I can't", "I can’t"),
        ("contains_any_cased", "10 kg", "10\u00a0kg"),
        ("contains", "x2", "x²"),
        ("contains", "’", "it's"),
        ("max_words", 5, CHINESE),
        ("not_max_words", 5, CHINESE),
    ],
)
def test_a_wrong_or_doubtful_reply_fails(kind, expected, reply):
    assert not holds(kind, expected, reply)


def test_a_reply_with_two_readings_is_told_how_to_settle_it():
    with pytest.raises(Ungradable, match=r"may mean 200 or 5\. Ask for a marked .* --extract"):
        number(Context(actual="He earns $200 in 5 days.", expected="200"))


def test_a_number_from_the_question_yields_to_a_new_one():
    for question, answer in [("What does he earn in 5 days?", "200"), ("When has he $200?", "5")]:
        reply = Context(actual="He earns $200 in 5 days.", expected=answer, input=question)
        assert number(reply).passed


@pytest.mark.parametrize("kind", ["regex", "not_regex"])
@pytest.mark.parametrize(
    "text", ["$5", r"costs $\d+", r"$(\d+)", "$[0-9]", "a|$5", "x^2", "/acme/i", r"/\bacme\b/gi"]
)
def test_a_pattern_that_cannot_match_what_it_spells_is_refused(kind, text):
    with pytest.raises(InputError, match="Write"):
        holds(kind, text, "anything")


@pytest.mark.parametrize(
    "text", [r"\$5", "[$]5", "^a$|^b$", r"(?m)a$\n^b", "(a$)", "a$ ?", "/api/users", "/en/us"]
)
def test_a_pattern_that_can_match_is_kept(text):
    assert holds("not_regex", text, "nothing")


def test_a_source_with_no_text_is_blank():
    assert all(map(is_blank, ['[""]', '[" ", null]', '[{"text": ""}]', "[[]]", "\u200b", '""']))
    assert not any(map(is_blank, ['["a"]', "0", '{"stock": 0}', "[no JSON"]))
    case, traits = (
        Case("", 0, "", (), "", False, 1, "", {}),
        load_registry(ROOT).checks["faithful"].traits,
    )
    with pytest.raises(Ungradable, match="is empty"):
        for_the_judge(case, traits, json.dumps({"context": [""]}), "context")


def test_a_copy_of_the_starter_is_corrected_and_an_edited_check_is_left_alone(tmp_path):
    source = (ROOT / "assertions.py").read_text()
    edited = source.replace("in ctx.actual.casefold()", "in ctx.actual.lower()")
    for name, text in [("copy", source + "\n# Mine\n"), ("edited", edited)]:
        (folder := tmp_path / name).mkdir()
        (folder / "assertions.py").write_text(text)
        assert holds("contains", "can't", "can’t", folder) is (name == "copy")
        assert not holds("max_words", 5, CHINESE, folder)


MARKS = st.sampled_from(["**{}**", r"\(\boxed{{{}}}\)", "<b>{}</b>", "<answer>{}</answer>"])
DAYS = st.dates(datetime.date(1950, 1, 1), datetime.date(2090, 1, 1))
SPELLINGS = st.sampled_from(["%Y-%m-%d", "%B %d, %Y", "%d %B %Y", "%A, %d %b %Y"])


@seeded
@given(
    st.lists(st.integers(0, 10**7), min_size=3, max_size=3, unique=True),
    MARKS,
    st.sampled_from(["It is {0} after {1} days.", "{1} + {2} = {0}\n\nThat took {2} steps."]),
)
def test_a_marked_number_wins_and_no_other_passes(values, mark, sentence):
    answer, *others = values
    reply = sentence.format(mark.format(f"{answer:,}"), *others)
    assert [holds("number", value, reply) for value in values] == [True, False, False]
    assert [holds("not_number", value, reply) for value in values] == [False, True, True]


@seeded
@given(
    st.integers(1, 999),
    st.just("{}") | MARKS,
    st.sampled_from(
        ["at least {}", "up to {}", "{}+", "{} or more", "under {}", "{} days at most"]
    ),
    st.sampled_from(["{}", "The answer is {}.", "It takes {}."]),
)
def test_a_bound_is_no_number_however_it_is_marked(value, mark, bound, sentence):
    reply = sentence.format(bound.format(mark.format(value)))
    assert not holds("number", value, reply) and not holds("not_number", value + 1, reply)


@seeded
@given(st.lists(DAYS, min_size=2, max_size=2, unique=True), SPELLINGS, MARKS)
def test_a_marked_date_wins_unless_it_is_a_bound(days, spelling, mark):
    answer, other = (day.strftime(spelling) for day in days)
    assert day_of(f"Order 12 may ship on {mark.format(answer)}. It was made on {other}.") == days[0]
    for reply in (f"prior to {mark.format(answer)}", f"It ships on {answer}, or on {other}."):
        assert not any(holds(kind, day, reply) for kind in ("date", "not_date") for day in days)


@seeded
@given(
    st.sampled_from(["spam", "yes", "very_urgent", "bug report"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["{}", '"{}"', "`{}`"]) | MARKS,
    st.sampled_from(["{}", "{}.", "Label: {}", "This is {}.", "The answer is {}", "```\n{}\n```"]),
    st.sampled_from(["", "Sure!\n\n", "Hmm, hard to say. ", "Probably "]),
)
def test_no_way_of_giving_a_label_passes_its_negation(label, case, mark, sentence, opening):
    reply = sentence.format(mark.format(case(label)))
    assert not holds("not_label", label, opening + reply)
    assert not holds("not_exact_match", label, reply)
    assert holds("label", label, reply) and holds("not_label", "other", reply)


@seeded
@given(st.lists(st.sampled_from([*"15,.()\n $=", "**", "#### ", "answer is ", r"\boxed{", "}"])))
def test_no_reply_passes_for_two_numbers_or_with_its_own_negation(pieces):
    reply = "".join(pieces)
    right = [value for value in (1, 5, 15) if holds("number", value, reply)]
    assert len(right) <= 1 and not any(holds("not_number", value, reply) for value in right)


def test_the_stored_replies_are_read_as_they_are_labelled():
    spec = importlib.util.spec_from_file_location("bench", ROOT / "benchmarks/check_accuracy.py")
    spec.loader.exec_module(bench := importlib.util.module_from_spec(spec))
    samples = [s for path in (ROOT / "tests/replies").glob("*.txt") for s in bench.samples(path)]
    found = [(*mistake, sample.reply) for sample in samples for mistake in bench.mistakes(sample)]
    assert [each for each in found if each[0] == "false pass"] == []
    assert len(found) <= 0.01 * sum(bool(sample.right) for sample in samples), found


@pytest.mark.parametrize(
    ("question", "reply", "remark"),
    [
        ("Solve 3x + 7 = 22", "x = 5. You can plug it back in: 3 × 5 + 7 = 22.", 22),
        ("", "A leap year has 366 days, instead of the usual 365.", 365),
        ("", "Spiders have 8 legs, arranged in 4 pairs.", 4),
        ("Take 25% off $80", "The sale price is $60. You save $20.", 20),
        ("", "She sold 72 clips altogether.\n\n- April: 48 clips\n- May: 24 clips", 24),
        ("", "A spider has eight legs. Insects, by contrast, have 6.", 6),
        ("", "Answer: 72. Wait, that's wrong, it should be 96.", 72),
        ("", "I don't know whether it is 10.", 10),
        ("", "I'm GPT-4 and cannot say", 4),
        ("", "It is now 7 degrees below zero.", 7),
    ],
)
def test_a_number_in_a_remark_is_not_the_answer(question, reply, remark):
    with pytest.raises(Ungradable):
        number(Context(actual=reply, expected=str(remark), input=question))


@pytest.mark.parametrize(
    ("kind", "expected", "reply", "is_right"),
    [
        ("label", "B", "The correct answer is **B) Jupiter**.", True),
        ("label", "B", "The correct option is B.", True),
        ("label", "yes", "Yes, 17 is a **prime number**.", True),
        ("label", "negative", "I would classify this as negative.", True),
        ("label", "spam", "It is unlikely to be **spam**.", False),
        ("label", "A", "A. Mars is too small.\nB. Jupiter is the largest.\nSo Jupiter.", False),
        ("not_label", "spam", "Hmm, hard to say.", False),
    ],
)
def test_a_label_among_other_words(kind, expected, reply, is_right):
    assert bool(holds(kind, expected, reply)) is is_right
