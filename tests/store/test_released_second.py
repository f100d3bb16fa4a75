"""Files that the second release stored still open, gate, and cost no new call."""

import json

import pytest
from released_suites import SECOND, Thawed, changes, provider

from evalsheet.store.outputs import kind_of

REASON = "Tighter hours, and no more rentals"
TABLES = ("results/results.csv", "results/checks.csv")


@pytest.fixture
def thaw(tmp_path):
    with provider() as server:
        yield lambda name: Thawed(tmp_path / name, server, SECOND).restore(name)
        assert not server.seen, "a live call was made"


def test_the_results_pass_the_gate_with_their_costs(thaw):
    shop = thaw("shop")
    for done in (shop("regress", "--json", env={"CI": "1"}), shop.python("regress.py", "--json")):
        verdict = done.json
        assert (verdict["verdict"], changes(verdict)) == ("GO", {})
        assert verdict["score"] == verdict["baseline_score"] == pytest.approx(900 / 11, abs=0.1)
    assert shop.is_as_frozen("baseline.json")

    shop.edit("baseline.json", "[100, 10]", "[50, 5]")
    assert "cost" in shop("regress", code=1).out.partition("BLOCK")[2]


def test_a_run_is_answered_from_the_cache_and_writes_the_same_results(thaw):
    shop = thaw("shop")
    for table in TABLES:
        (shop / table).unlink()
    spent = shop.python("runner.py", "--json", "--record", "recorded.jsonl").json
    assert (spent["calls"], spent["judge_calls"], spent["cost"]) == (0, 0, 0)
    assert shop.is_as_frozen(*TABLES, "recorded.jsonl")
    assert changes(shop("regress", "--json").json) == {}


def test_the_recordings_replay_and_a_change_blocks(thaw):
    shop, replay = thaw("shop"), ("run", "--model", "fake", "--judge", "fake")
    shop.edit("evalsheet.toml", "max_cost_growth = 10", "")  # a replay has no cost to gate
    for name in (".evalsheet/cache.sqlite", *TABLES):
        (shop / name).unlink()
    shop(*replay)
    assert shop.is_as_frozen(*TABLES)

    shop.edit("recorded.jsonl", "We open at nine.", "We open at ten.")
    shop(*replay)
    assert changes(shop("regress", "--json", code=1).json) == {"broke": ["hours"]}


def test_acceptances_and_costs_are_honoured_and_outlast_an_update(thaw):
    shop = thaw("shop")
    shop.restore("shop-before").commit()
    before = json.loads(shop.restore("shop").read("baseline.json"))
    for command in (["regress"], ["regress", "--update"]):
        shop(*command)
        accepted = shop("regress", "--against", "HEAD", "--json").json["accepted"]
        assert {each["id"]: each["reason"] for each in accepted} == {"hours": REASON, "old": REASON}
    after = json.loads(shop.read("baseline.json"))
    assert (after["cases"], after["costs"]) == (before["cases"], before["costs"])


def test_the_journal_and_the_calibration_are_read(thaw):
    shop = thaw("shop")
    [first, _] = shop("show", "monday", "--json").json["attempts"]
    assert [turn["text"] for turn in first["transcript"]][1:3] == ["When do you open?", "At nine."]
    assert shop("report", "--json").json["verdict"] == "GO"
    assert "4 labels in labels.csv" in shop.read("results/report.html")
    assert shop("calibrate", "labels.csv", "--json").json["kappa"] == 0.5
    [stored] = json.loads(shop.read("calibrations.json"))["calibrations"]
    assert (stored["n"], stored["kappa"]) == (4, 0.5)


def test_a_review_is_applied(thaw):
    shop = thaw("shop")
    sheet, labels = shop.read("tests.csv"), shop.read("labels.csv")
    shop("review", "--apply", "review.csv")
    assert shop.read("tests.csv") == sheet.replace(",14,number", ",12,number").replace(
        ",,review", ",We sell two kinds of tandem.,matches_reference"
    )
    assert shop.read("labels.csv").removeprefix(labels).splitlines() == [
        "polite,My bell fell off again!,I am sorry about the bell.,Apologises for the fault,pass",
        "curt,Your site is slow.,It is what it is.,Offers help,fail",
    ]


def test_its_outputs_and_scripts_are_known_as_ours(thaw):
    shop = thaw("shop")
    kinds = {
        "results/results.csv": "results",
        "results/checks.csv": "checks",
        "results/summary.json": "summary",
        "results/report.html": "page",
        "baseline.json": "baseline",
        "recorded.jsonl": "recordings",
        "calibrations.json": "calibrations",
        "labels.csv": "labels",
        "review.csv": "review",
        "verdict.md": "markdown",
        "junit.xml": "junit",
    }
    assert {name: kind_of(shop / name) for name in kinds} == kinds
    assert not shop("regress", "--markdown", "verdict.md", "--junit", "junit.xml").err
    assert not shop("run").err  # a script that is taken for an edited one draws a warning


def test_a_case_that_was_excused_blocks_only_without_against(thaw):
    suite = thaw("excused")
    suite.commit()
    verdict = suite("regress", "--against", "HEAD", "--json").json
    assert (verdict["verdict"], verdict["drift"]) == ("GO", ["sunday"])
    assert suite("regress", "--no-confirm", "--json", code=1).json["broke"] == ["sunday"]
    suite("run")
    assert suite.is_as_frozen(*TABLES, "baseline.json")


def test_a_function_keeps_its_fingerprint(thaw):
    app = thaw("app")
    assert changes(app("regress", "--json", env={"CI": "1"}).json) == {}
    app("run")
    assert app.is_as_frozen(*TABLES)

    app.restore("app").edit("pages.py", "nine", "ten")
    app("regress", code=2)
    app("run")
    assert changes(app("regress", "--json", code=1).json) == {"broke": ["hours"]}
