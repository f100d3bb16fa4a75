"""Files that the first release stored still open, gate, and cost no new call."""

import json

import pytest
from released_suites import ORIGIN, Thawed, changes, provider, restore_batches

REASON = "Tighter hours, no Sunday case, and branches in any letter case"


@pytest.fixture
def server():
    with provider() as running:
        yield running
        assert not running.seen, "a live call was made"


@pytest.fixture
def shop(tmp_path, server):
    return Thawed(tmp_path / "shop", server).restore("shop")


def test_the_results_pass_the_gate_and_the_baseline_is_left_alone(shop):
    # In CI, only the journal's marker shows that the results were made in this checkout.
    for done in (shop("regress", "--json", env={"CI": "1"}), shop.python("regress.py", "--json")):
        verdict = done.json
        assert (verdict["verdict"], changes(verdict)) == ("GO", {})
        assert verdict["score"] == verdict["baseline_score"] == 80
        assert verdict["baseline_metrics"]["names_branch"] == {"mean": 1, "n": 5}
    assert shop.is_as_frozen("baseline.json")


def test_a_run_is_answered_from_the_cache_and_writes_the_same_results(shop):
    (shop / "results/results.csv").unlink()
    spent = shop.python("runner.py", "--json").json
    assert (spent["calls"], spent["judge_calls"], spent["cost"]) == (0, 0, 0)
    assert shop.is_as_frozen("results/results.csv")
    assert changes(shop("regress", "--json").json) == {}
    assert shop.is_as_frozen("baseline.json")


def test_the_recordings_replay_and_a_change_blocks(shop):
    replay = ("run", "--model", "fake", "--judge", "fake")
    (shop / ".evalsheet/cache.sqlite").unlink()
    (shop / "results/results.csv").unlink()
    shop(*replay)
    assert shop.is_as_frozen("results/results.csv")
    assert changes(shop("regress", "--json").json) == {}

    shop.edit("recorded.jsonl", "We open at nine.", "We open at ten.")
    shop(*replay)
    verdict = shop.python("regress.py", "--json", code=1).json
    assert (verdict["verdict"], changes(verdict)) == ("BLOCK", {"broke": ["hours"]})
    assert shop.is_as_frozen("baseline.json")


def test_the_baseline_notices_edited_tests_and_grading(shop):
    shop.edit("tests.csv", ",30 days,", ",days,")
    shop.edit("tests.csv", ",Harbour Road", ",Harbour")  # a cell that a check reads from ctx.row
    shop.edit("branches.py", "casefold", "lower")
    shop.edit("order.schema.json", "integer", "number")
    shop("run")
    found = changes(shop("regress", "--json", code=1).json)
    assert {name: sorted(ids) for name, ids in found.items()} == {
        "edited": ["own", "refund"],
        "grading": ["assertions.py", "order.schema.json"],
    }


def test_acceptances_are_honoured_against_the_earlier_commit(shop):
    shop.restore("shop-before").commit()
    shop.restore("shop")
    verdict = shop("regress", "--against", "HEAD", "--json").json
    accepted = {each["id"]: each["reason"] for each in verdict["accepted"]}
    assert accepted == dict.fromkeys(["hours", "old", "assertions.py"], REASON)
    assert shop.is_as_frozen("baseline.json")

    compared = shop("compare", "HEAD", "results", "--json").json
    assert (compared["removed"], compared["broke"], compared["fixed"]) == (["old"], [], [])


def test_an_update_keeps_the_repeats_and_the_acceptances(shop):
    shop.restore("shop-before").commit()
    shop.restore("shop")("regress", "--update")
    assert len(shop("regress", "--against", "HEAD", "--json").json["accepted"]) == 3
    cases = {case["id"]: case for case in json.loads(shop.read("baseline.json"))["cases"]}
    assert (cases["flaky"]["passes"], cases["flaky"]["runs"]) == (4, 5)


def test_show_and_report_read_the_journal_and_quote_the_calibration(shop):
    think = shop("show", "think", "--json").json
    assert (think["actual"], think["baseline"]["answer"], len(think["attempts"])) == ("6", "6", 5)
    first = think["attempts"][0]
    assert first["system"].startswith("You answer for a bike shop.")
    assert first["prompt"].startswith("A customer asks: How many wheels")
    assert first["reply"]["raw"].startswith("<think>Two each")
    assert first["reply"]["cost"] == pytest.approx(0.0002)  # the cache would say 0
    assert "It gives no help." in shop("show", "curt").out

    assert shop("report", "--json").json["verdict"] == "GO"
    page = shop.read("results/report.html")
    assert "Two each, and three bikes." in page
    assert "4 labels in labels.csv" in page and "kappa 0.50" in page


@pytest.mark.parametrize(("labels", "kappa"), [("labels.csv", 0.5), ("pairs.csv", 1)])
def test_a_calibration_is_repeated_from_the_cache(shop, labels, kappa):
    assert shop("calibrate", labels, "--json").json["kappa"] == kappa


def test_a_function_keeps_its_fingerprint(tmp_path, server):
    app = Thawed(tmp_path / "app", server).restore("app")
    assert changes(app("regress", "--json").json) == {}
    app("run")
    assert app.is_as_frozen("results/results.csv")

    app.restore("app").edit("pages.py", "nine", "ten")
    app("regress", code=2)
    app("run")
    assert changes(app("regress", "--json", code=1).json) == {"broke": ["hours"]}


def test_waiting_batches_are_collected_and_not_sent_again(tmp_path, server):
    suite = Thawed(tmp_path, server).restore("batches")
    restore_batches(server)
    for model, url, waiting in (("anthropic:m", ORIGIN, 1), ("openai:m", f"{ORIGIN}/v1", 0)):
        suite("run", "--batch", "--model", model, "--base-url", url)
        assert suite.statuses() == {"one": "pass", "two": "pass"}
        assert len(list((suite / ".evalsheet/batches").glob("*.json"))) == waiting
    assert len(server.batches) == 2 and not server.files


def test_a_suite_with_a_strict_tool_is_fresh_and_replays(tmp_path, server):
    suite = Thawed(tmp_path / "strict", server).restore("strict")
    assert changes(suite("regress", "--json", env={"CI": "1"}).json) == {}
    (suite / "results/results.csv").unlink()
    suite("run", "--model", "fake")
    assert suite.is_as_frozen("results/results.csv")
    assert changes(suite("regress", "--json").json) == {}


def test_edits_to_a_strict_tool_still_make_results_stale(tmp_path, server):
    suite = Thawed(tmp_path, server).restore("strict")
    suite.edit("tools.json", "Adds", "Sums")
    assert "prompt changed" in suite("regress", code=2).err
    assert "nothing was recorded" in suite("run", "--model", "fake", code=2).err
    suite.edit("tools.json", "Sums", "Adds")
    for old, new in (("true", "false"), ("false", "true")):
        suite("run", "--model", "fake")
        suite.edit("tools.json", old, new)
        assert "prompt changed" in suite("regress", code=2).err


def test_a_suite_made_from_the_first_starter_replays_and_gates(tmp_path, server):
    suite = Thawed(tmp_path / "starter", server).restore("starter")
    assert changes(suite("regress", "--json").json) == {}
    (suite / "results/results.csv").unlink()
    assert "(18/30;" in suite.python("runner.py").out
    assert suite.is_as_frozen("results/results.csv")
    assert changes(suite.python("regress.py", "--json").json) == {}
    done = suite("run", "--prompt", "prompts/v2.txt")
    assert "(19/30;" in done.out and not done.err
    assert suite("regress", "--json", code=1).json["broke"] == ["refund-01", "long-01"]
    assert suite.is_as_frozen("baseline.json")
