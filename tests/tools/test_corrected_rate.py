"""Labels on the judge's passes and fails, weighted back to the suite. They are made up."""

import csv
import json
import random
import runpy
import shutil
from itertools import islice

import pytest
from harness import HEADER, ROOT, Folder
from reviewing import fill_in, rows_of
from sklearn.metrics import cohen_kappa_score

from evalsheet.tools.calibrate.measure import agreement
from evalsheet.tools.calibrate.weighting import Labelled, corrected, labels_to_halve, side_of, turns

# Each reply says what the judge gives it, and whether people pass it.
LENIENT = ["5 right"] * 68 + ["5 wrong"] * 22 + ["1 right"] * 2 + ["1 wrong"] * 8


def side(size, right, wrong):
    return side_of(size, size, [Labelled(1, 1)] * right + [Labelled(1, 0)] * wrong)


def test_each_side_counts_by_its_size():
    estimate, low, high = corrected([side(450, 19, 6), side(50, 5, 20)])
    assert estimate == pytest.approx(0.9 * 19 / 25 + 0.1 * 5 / 25)
    assert (round(low, 3), round(high, 3)) == (0.529, 0.818)


def test_what_is_labelled_is_known():
    assert corrected([side(8, 6, 2), side(2, 1, 1)]) == pytest.approx((0.7, 0.7, 0.7))
    assert corrected([side(10, 9, 0)]) == pytest.approx((1, 0.9, 1))


def test_a_reply_that_was_given_often_counts_often_but_is_one_label():
    estimate, low, high = corrected([side_of(1000, 100, [Labelled(90, 1), Labelled(10, 0)])])
    assert estimate == pytest.approx(0.9) and high - low > 0.7


def test_new_labels_go_to_the_side_that_has_fewest_until_it_runs_out():
    assert list(islice(turns([3, 0], [9, 4]), 8)) == [1, 1, 1, 0, 1, 0, 0, 0]


def test_that_many_more_labels_do_halve_the_interval():
    def width(labels):
        _, low, high = corrected(
            [side(9000, 3 * labels // 8, labels // 8), side(1000, 0, labels // 2)]
        )
        return high - low

    more = labels_to_halve([side(9000, 15, 5), side(1000, 0, 20)])
    assert width((40 + more) // 8 * 8 + 8) <= width(40) / 2 < width((40 + more) // 8 * 8 - 8)
    assert labels_to_halve([side(8, 6, 2)]) == 0


def test_the_interval_holds_the_true_rate_in_the_benchmarks_hardest_row():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/calibration_simulation.py"))
    row = dict(zip(benchmark["COLUMNS"], benchmark["row"]("lenient", 30, 2000), strict=True))
    truth, mean, held = (
        float(row[name].rstrip("%")) for name in ("True rate", "Mean estimate", "Interval holds it")
    )
    assert abs(mean - truth) < 1 and 94 <= held < 99


def test_weighted_kappa_agrees_with_scikit_learn():
    chance = random.Random(5)
    for _ in range(30):
        human = ["pass", "fail", *chance.choices(["pass", "fail"], k=30)]
        judge = [chance.choice([label, "pass", "fail"]) for label in human]
        weights = [chance.uniform(0.1, 9) for _ in human]
        wanted = cohen_kappa_score(human, judge, sample_weight=weights)
        assert agreement(human, judge, 32, weights)["kappa"] == pytest.approx(wanted)


@pytest.fixture
def run(suite, server):
    """Runs a suite with these replies, and a judge that gives the score that each starts with."""
    server.answer = lambda seen: json.dumps({"score": int(seen.prompt.split("<output>\n")[1][0])})
    suite.write("evalsheet.toml", f'judge = "chat:j"\njudge_base_url = "{server.url}"\n')

    def run_with(replies, *flags):
        rows = (f"c{n},q{n},Is right.,llm_rubric,,{reply}" for n, reply in enumerate(replies))
        suite.sheet(*rows)
        return suite("run", *flags)

    return run_with


def label(suite, keep=lambda row: True):
    rows = rows_of(suite, "labels.csv")
    for row in filter(keep, rows):
        row["human"] = "pass" if "right" in row["output"] else "fail"
    with (suite / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]])
        writer.writeheader()
        writer.writerows(rows)
    return rows


def calibrated(suite, *flags, code=0):
    return suite("calibrate", "labels.csv", "--json", *flags, code=code).json


def test_a_lenient_judge_is_found_out_in_the_terminal_and_the_reports(suite, server, run):
    assert "people" not in run(LENIENT).out
    suite("regress", "--update")
    tracked = [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")]
    suite("calibrate", "--sample", 40)
    rows = label(suite)
    passed = [row["human"] == "pass" for row in rows if row["output"][0] == "5"]
    assert len(passed) == 30  # the judge failed only ten
    found = calibrated(suite)
    rate, share = found["pass_rate"], sum(passed) / 30
    assert (rate["judged"], rate["corrected"]) == pytest.approx((0.9, 0.9 * share + 0.02))
    assert rate["interval"][0] < 0.7 < rate["interval"][1] and found["random_sample"]
    assert (found["false_pass_rate"], found["false_fail_rate"]) == pytest.approx((1 - share, 0.2))
    verdicts = [["right" in r["output"] for r in rows], [r["output"][0] == "5" for r in rows]]
    of_suite = cohen_kappa_score(*verdicts, sample_weight=[3 if p else 1 for p in verdicts[1]])
    assert found["kappa"] == pytest.approx(of_suite) and found["judge_calls"] == 0
    between = (of_suite + cohen_kappa_score(*verdicts)) / 2
    said = suite("calibrate", "labels.csv", "--min-kappa", between, code=1).out
    assert f"{found['labels_to_halve']} more labels would halve" in said

    words = f"people would pass about {rate['corrected']:.0%}"
    assert words in said and words in run(LENIENT).out
    assert tracked == [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")]
    clone = Folder(suite.path.with_name("clone"))
    shutil.copytree(suite.path, clone.path, ignore=lambda *_: [".evalsheet"], dirs_exist_ok=True)
    assert clone("regress", "--min-score", 85, "--markdown", "v.md", "--json").json["score"] == 90
    clone("report")
    assert words in clone.read("v.md") and words in clone.read("results/report.html")

    later = run([*LENIENT[:-1], "1 other"]).out
    assert "would pass" not in later and f"people failed {1 - share:.0%} of what it passed" in later
    assert "people" not in run(LENIENT, "--judge", "chat:other").out


def test_a_sample_adds_to_the_sheet_and_never_repeats_a_reply(suite, run):
    run(LENIENT)
    suite("calibrate", "--sample", 10)
    label(suite)
    first = (suite / "labels.csv").read_bytes()
    assert suite("calibrate", "--sample", 6, "--json").json["n"] == 6
    assert (suite / "labels.csv").read_bytes().startswith(first)
    assert [row["output"][0] for row in rows_of(suite, "labels.csv")].count("1") == 8
    assert calibrated(suite)["random_sample"]
    suite.edit("labels.csv", "Is right.", "Is\N{NO-BREAK SPACE}right.")
    suite.write("labels.csv", suite.read("labels.csv") + "old,q0,5 earlier,Is right.,pass\n")
    assert "leaves out 1 label of earlier replies" in calibrated(suite)["cautions"][-1]
    assert "Added 84 rows (all that were left)" in suite("calibrate", "--sample", 500).out
    assert "every reply" in suite("calibrate", "--sample", 5).out
    rows = label(suite)
    assert len(rows) == 101 and len({row["input"] for row in rows}) == 100
    found = calibrated(suite)
    assert found["pass_rate"] == {"judged": 0.9, "corrected": 0.7, "interval": [0.7, 0.7]}
    assert "People labelled them all, and passed 70%" in run(LENIENT).out


def test_labels_of_one_side_correct_nothing_and_reach_no_minimum(suite, run):
    run(LENIENT)
    suite("calibrate", "--sample", 30)
    label(suite, lambda row: row["output"][0] == "5")
    found = calibrated(suite, "--min-kappa", -1, code=1)
    assert found["pass_rate"] == {"judged": 0.9, "corrected": None, "interval": None}
    assert "cannot be corrected" in " ".join(found["cautions"])
    assert "people" not in run(LENIENT).out


def test_labels_that_people_chose_are_weighted_with_a_note(suite, run):
    run(LENIENT)
    marks = {"c0": "right", "c70": "wrong", "c90": "right", "c95": "wrong", "c96": "wrong"}
    fill_in(suite, **{name: {"verdict": verdict} for name, verdict in marks.items()})
    suite("review", "--apply", "review.csv")
    assert calibrated(suite)["pass_rate"]["corrected"] == pytest.approx(0.9 / 2 + 0.1 / 3)
    assert "no random sample" in run(LENIENT).out


def test_kappa_stays_that_of_the_suite_when_the_replies_change_or_were_made_elsewhere(suite, run):
    run(LENIENT)
    suite("calibrate", "--sample", 40)
    label(suite)
    kappa = calibrated(suite)["kappa"]
    run([f"{reply}!" for reply in LENIENT])
    for _ in ("changed", "made elsewhere"):
        found = calibrated(suite)
        assert found["kappa"] == kappa and "pass_rate" not in found
        assert "For a corrected pass rate" in found["cautions"][-1]
        shutil.rmtree(suite / ".evalsheet/runs", ignore_errors=True)


def test_another_judge_is_weighed_by_the_sample_that_was_drawn(suite, server, run):
    run(LENIENT)
    suite("calibrate", "--sample", 100)
    label(suite)
    server.answer = lambda seen: json.dumps({"score": 5 if " right\n" in seen.prompt else 1})
    found = calibrated(suite, "--judge", "chat:better")
    assert (found["kappa"], found["false_pass_rate"], found["pass_rate"]["corrected"]) == (
        1,
        0,
        0.7,
    )


def test_labels_of_something_else_are_not_weighted(suite, run):
    run(LENIENT)
    suite.write("labels.csv", "id,input,output,rubric,human\na,x,5,r,fail\nb,y,1,r,fail\n")
    found = calibrated(suite)
    assert found["agreement"] == 0.5 and not {"pass_rate", "false_pass_rate"} & {*found}


def test_a_calibration_that_says_less_erases_nothing(suite, run):
    run(LENIENT)
    suite("calibrate", "--sample", 40)
    label(suite)
    calibrated(suite)
    stored = suite.read("calibrations.json")
    shutil.rmtree(suite / ".evalsheet/runs")
    calibrated(suite)
    suite.write("labels.csv", "id,input,output,rubric,human\na,x,5,r,pass\nb,y,1,r,fail\n")
    assert "Not kept" in suite("calibrate", "labels.csv").out
    assert suite.read("calibrations.json") == stored


def test_labels_keep_their_weights_when_another_judge_has_run(suite, run):
    run(["5 right"] * 50 + ["4 wrong"] * 20 + ["4 right"] * 10 + ["1 wrong"] * 16 + ["1 right"] * 4)
    suite("calibrate", "--sample", 40)
    rows = label(suite)
    suite("run", "--judge-threshold", 5)
    drawn_for = [1 if row["output"][0] == "1" else 4 for row in rows]
    fails = [
        (w, "right" in r["output"])
        for w, r in zip(drawn_for, rows, strict=True)
        if r["output"][0] != "5"
    ]
    right = sum(w for w, passes in fails if passes) / sum(w for w, _ in fails)
    found = calibrated(suite)
    assert found["pass_rate"]["corrected"] == pytest.approx(0.5 + 0.5 * right)
    assert found["false_fail_rate"] == pytest.approx(right) and found["random_sample"]
    assert right != pytest.approx(sum(passes for _, passes in fails) / len(fails), abs=0.02)
    suite("calibrate", "other.csv", "--sample", 60)
    suite("calibrate", "--sample", 20)
    assert calibrated(suite)["pass_rate"] == found["pass_rate"]  # nobody has labelled those
    label(suite)
    assert calibrated(suite)["random_sample"]


def test_labels_of_earlier_replies_do_not_outvote_the_runs_own(suite, run):
    for replies in (
        ["5 right", "1 wrong"] * 40,
        ["5 right!", "5 wrong!", "1 right!", "1 wrong!"] * 20,
    ):
        run(replies)
        suite("calibrate", "--sample", 80)
        label(suite)
    text = suite.read("labels.csv")
    suite.write("labels.csv", text + text.splitlines()[-1])  # as a merge may leave it
    found = calibrated(suite, "--min-kappa", 0.3, code=1)
    assert (found["kappa"], found["n"]) == (0, 160)


def test_labels_of_an_earlier_rubric_say_nothing_of_the_suite(suite, run):
    run(LENIENT)
    suite("calibrate", "--sample", 40)
    label(suite)
    suite.edit("tests.csv", "Is right.", "Is exactly right.")
    suite("run")
    assert "leave out 40 labels" in " ".join(
        calibrated(suite, "--min-kappa", 0, code=1)["cautions"]
    )


def test_a_row_that_was_skipped_spoils_the_sample_and_a_part_is_not_called_the_whole(suite, run):
    run(LENIENT)
    suite.write("tests.csv", suite.read("tests.csv") + "free,q,x,contains,,x\n")
    suite("run")
    suite("calibrate", "--sample", 40)
    label(suite, lambda row: row["output"] != "5 wrong")
    assert not calibrated(suite)["random_sample"]
    assert "it is not the suite's pass rate" in suite("run").out


def test_a_reply_counts_each_time_that_it_was_given_and_is_asked_about_once(suite, server):
    def answer(seen):
        if seen.model == "j":
            return json.dumps({"score": 5 if "steady" in seen.prompt else 1})
        return "right" if "steady" in seen.prompt else f"wrong {len(server.seen)}"

    server.answer = answer
    suite.sheet("a,steady,Is so.,llm_rubric,,", "b,varied,Is so.,llm_rubric,,")
    suite("run", *server.flags(), "--judge", "chat:j", "--repeat", 4, "--workers", 1)
    assert suite("calibrate", "--sample", 50, "--json").json["n"] == 5
    label(suite)
    found = calibrated(suite)
    assert (found["pass_rate"]["corrected"], found["judge_calls"]) == (0.5, 0)


def test_a_label_of_a_reply_about_a_file_keeps_the_file(suite, server):
    suite.write("note.txt", "The code word is PELICAN.")
    suite.sheet("a,q,Is so.,llm_rubric,,right,note.txt", header=HEADER + ",eval_files")
    flags = ("--judge", "chat:judge", "--judge-base-url", server.url)
    suite("run", *flags)
    suite("calibrate", "--sample", 1)
    assert label(suite)[0]["eval_files"] == "note.txt"
    assert calibrated(suite)["judge_calls"] == 0
    shutil.rmtree(suite / "results")
    assert calibrated(suite, *flags, "--no-cache")["judge_calls"] == 1
    assert "PELICAN" in server.seen[-1].prompt
    suite.write("note.txt", "Another word.")
    suite("run", *flags)
    assert "pass_rate" not in calibrated(suite)
    assert suite("calibrate", "--sample", 1, "--json").json["n"] == 1
