"""`calibrate` measures a judge against labels. These labels are made up to give known figures."""

import csv
import json
import random
import re

import pytest
from loopback import error
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from evalsheet.reports.calibration import calibration_note
from evalsheet.tools.calibrate.measure import agreement, rank_correlation

SCORED, PAIRED = "id,input,output,rubric,human", "id,input,output_a,output_b,human"


@pytest.fixture
def calibrate(suite, server):
    """By default the judge says what the input holds between [[ and ]]."""

    def run(header, rows, *flags, code=0):
        lines = [header, *(f"r{n},{row}" for n, row in enumerate(rows))]
        suite.write("labels.csv", "\n".join(lines))
        judge = ("--judge", "chat:j", "--judge-base-url", server.url)
        return suite("calibrate", "labels.csv", *judge, *flags, code=code)

    return run


def scored(pairs):
    return [f"[[{judge}]] q{n},out,Is right.,{human}" for n, (human, judge) in enumerate(pairs)]


def shown(seen):
    return [re.search(rf"<output_{side}>\n(.*)\n</", seen.prompt)[1] for side in "ab"]


def test_kappa_and_correlation_agree_with_scikit_learn_and_scipy():
    chance = random.Random(2)
    for _ in range(50):
        human = ["A", "B", *chance.choices(["A", "B", "tie"], k=chance.randrange(60))]
        judge = [chance.choice([label, label, "A", "B", "none"]) for label in human]
        found = agreement(human, judge, len(human))
        assert found["kappa"] == pytest.approx(cohen_kappa_score(human, judge), abs=1e-9)
        xs, ys = ([0, 1, *chance.choices(range(5), k=20)] for _ in range(2))
        assert rank_correlation(xs, ys) == pytest.approx(spearmanr(xs, ys).statistic)


@pytest.mark.parametrize(("share", "right"), [(0.5, 0.8), (0.5, 0.95), (0.8, 0.9)])
def test_the_interval_holds_the_true_kappa_about_95_times_in_100(share, right):
    chance, held = random.Random(3), 0
    passed = share * right + (1 - share) * (1 - right)
    by_luck = share * passed + (1 - share) * (1 - passed)
    for _ in range(1000):
        human = [chance.random() < share for _ in range(50)]
        judge = [label == (chance.random() < right) for label in human]
        low, high = agreement(human, judge, 50)["kappa_interval"]
        held += low <= (right - by_luck) / (1 - by_luck) <= high
    assert 920 <= held <= 985


def test_scores_give_the_known_figures_and_a_second_time_is_free(calibrate, server):
    pairs = [(5, 5)] * 16 + [(4, 2)] * 2 + [(2, 4)] * 8 + [(1, 1)] * 14
    found = calibrate(SCORED, scored(pairs), "--json").json
    passes = [[score >= 4 for score in side] for side in zip(*pairs, strict=True)]
    assert (found["n"], found["agreement"], found["errors"]) == (40, 0.75, 0)
    assert found["kappa"] == pytest.approx(cohen_kappa_score(*passes))
    assert (found["false_passes"], found["false_fails"], found["best_threshold"]) == (8, 2, 5)
    assert found["confusion"]["2"] == {"1": 0, "2": 0, "4": 8, "5": 0}
    assert [row["id"] for row in found["disagreements"]] == [f"r{n}" for n in range(16, 26)]
    assert found["cautions"] == []
    done = calibrate(SCORED, scored(pairs), "--min-kappa", 0.6, code=1)
    assert "r18 (row 20)  labelled 2, judged 4 (false pass)" in done.out
    assert "Try --judge-threshold 5" in done.out
    calibrate(SCORED, scored(pairs), "--min-kappa", 0.6, "--judge-threshold", 5, code=0)
    assert len(server.seen) == 40


def test_a_judge_that_rewards_length_is_told_from_labels_that_do(calibrate):
    def length(label):
        rows = [f"[[{1 + n // 8}]],{'x' * (n + 1)},Is right.,{label(n)}" for n in range(40)]
        return calibrate(SCORED, rows, "--json").json["length"]["favours_longer"]

    assert length(lambda n: ("Pass", "FAIL")[n % 2])
    assert not length(lambda n: 1 + n // 8)


def test_unreadable_verdicts_are_counted(calibrate, suite):
    pairs = [("pass", 5), ("fail", 1), ("pass", "maybe"), ("fail", "7")]
    found = calibrate(SCORED, scored(pairs), "--json", "--min-kappa", 0.9, code=3).json
    assert (found["n"], found["errors"], found["agreement"]) == (4, 2, 0.5)
    assert "with no verdict on 2" in calibration_note(suite.path, "chat:j")


def test_few_labels_and_one_class_are_said_and_reach_no_minimum(calibrate):
    out = calibrate(SCORED, scored([("pass", 5)] * 3), "--min-kappa", 0, code=1).out
    assert "Too few labels: 3" in out and "Only one class" in out and "kappa: none" in out


def test_pairs_are_judged_in_both_orders(calibrate, server):
    def judge(seen):
        second = shown(seen)[1]
        return json.dumps(
            {"winner": "B" if second == "good" and "hard" not in seen.prompt else "A"}
        )

    server.answer = judge
    rows = [f"q{n},good,bad,A" for n in range(3)] + [f"p{n},bad,good,b" for n in range(5)]
    found = calibrate(PAIRED, [*rows, "hard,good,bad,A", "harder,good,bad,A"], "--json").json
    assert (found["n"], found["agreement"], found["consistency"]) == (10, 0.9, 0.8)
    assert (found["agreement_by_order"], found["first_position"]) == ([1.0, 0.8], 0.6)
    assert len(server.seen) == 20


def test_a_judge_of_pairs_that_always_takes_the_longer(calibrate, server):
    server.answer = lambda seen: "A" if len(shown(seen)[0]) > 5 else "B"
    out = calibrate(PAIRED, [f"q{n},short,much longer,{'AB'[n % 2]}" for n in range(12)]).out
    assert "Length: the judge rewards it" in out and "judge 100%, labels 50%" in out


def test_reports_quote_the_latest_calibration_and_an_outage_keeps_it(calibrate, suite, server):
    assert "has no calibration" in calibration_note(suite.path, "chat:j")
    calibrate(SCORED, scored([(5, 5), (1, 5)]))
    calibrate(SCORED, scored([(5, 5), (1, 1), (1, 5), (1, 1)]))
    note = calibration_note(suite.path, "chat:j")
    assert "on 4 labels in labels.csv" in note and "75% of the time (kappa 0.50" in note
    assert "has no calibration" in calibration_note(suite.path, "chat:other")
    calibrate(SCORED, scored([(5, 4), (1, 2), (1, 3)]), "--max-calls", 1, code=3)
    server.answer = lambda seen: error(401)
    assert "Not kept" in calibrate(SCORED, scored([(5, 2), (1, 3)]), code=3).out
    assert calibration_note(suite.path, "chat:j") == note
    suite.write("prompts/judge_rubric.txt", "{output} {rubric}")
    assert "prompt has been edited since" in calibration_note(suite.path, "chat:j")
    suite.write("calibrations.json", '{"format": 1, "calibrations": [{}]}')
    assert "cannot be read" in calibration_note(suite.path, "chat:j")


def test_every_problem_of_a_sheet_is_named_before_any_call(calibrate, server):
    err = calibrate(SCORED, ["q,o,Is right.,6", "q,o,,pass", "q,o,r,4,5"], code=2).err
    assert 'row 2, column human: "6" is not a label' in err
    assert "row 3, column rubric" in err and "row 4" in err
    assert "header has no rubric" in calibrate("id,input,output,human", ["q,o,4"], code=2).err
    assert "has no labels" in calibrate(PAIRED, ["q,a,b,"], code=2).err
    assert not server.seen


def test_without_a_judge_it_says_to_name_one(suite):
    suite.write("labels.csv", f"{SCORED}\na,q,o,r,4\n")
    assert "--judge SPEC" in suite("calibrate", "labels.csv", code=2).err


def test_a_sample_hides_the_scores_and_is_calibrated_with_the_runs_judge(suite, server):
    def answer(seen):
        if seen.model == "m":
            return "=1+1" if "bad" in seen.prompt else "007"
        return json.dumps({"score": 1 if "bad" in seen.prompt else 5, "reason": "hidden"})

    server.answer = answer
    rows = [f"c{n},{'bad' if n < 2 else 'good'} {n},Is right.,llm_rubric,," for n in range(9)]
    suite.sheet(*rows, "free,q,007,contains,,")
    assert "no results" in suite("calibrate", "--sample", 4, code=2).err
    suite("run", *server.flags(), "--judge", "chat:j")
    suite("calibrate", "--sample", 4)
    text = suite.read("labels.csv")
    header, *sample = csv.reader(text.splitlines())
    assert header == SCORED.split(",") and "hidden" not in text
    assert sorted(row[2:] for row in sample) == [
        [output, "Is right.", ""] for output in ("'007", "'007", "'=1+1", "'=1+1")
    ]
    labelled = [",".join([*row[:4], "fail" if "bad" in row[1] else "pass"]) for row in sample]
    suite.write("labels.csv", "\n".join([SCORED, *labelled, "later,q,o,r,"]))
    found = suite("calibrate", "labels.csv", "--json").json
    assert (found["judge"], found["kappa"], found["judge_calls"]) == ("chat:j", 1, 0)
    assert (found["n"], found["unlabelled"]) == (4, 1)


def test_a_label_above_the_header_is_not_taken_for_a_title(calibrate):
    assert "row 1 is above the header" in calibrate(f"x,q,o,r,4\n{SCORED}", ["q,o,r,4"], code=2).err
