"""What fresh samples excuse, on snapshots alone: no file, process or server."""

import itertools
import runpy
from dataclasses import replace
from functools import partial

import pytest
from harness import ROOT

from evalsheet.core import snapshots
from evalsheet.core.records import Check, Costs, Outcome
from evalsheet.core.snapshots import Baseline, Branch, Entry, Results, Version
from evalsheet.core.stats import Counts
from evalsheet.gate import record
from evalsheet.gate.costs import cost_change
from evalsheet.gate.decide import decide
from evalsheet.gate.evidence import NoControl, gather, make_records
from evalsheet.gate.pairing import Pairing
from evalsheet.models.headers import shapes_reply
from evalsheet.settings import Settings

API, APP = "chat:m", "python:app.py:answer"
CHECK, OTHER = Check("contains", "yes"), Check("contains", "please")
TEST = snapshots.Test("q", (CHECK,))
HERE = {"model": "here"}
AGAINST = Settings(against="main")


def line(status, record=None):
    return Entry(TEST, status, Counts(int(status == "pass"), 1), record=record and Counts(*record))


def snapshot(model, prompt, servers=HERE, kind=Results, **entries):
    servers = servers if model == API else {}
    return kind(entries, model, version=Version(model, prompt), servers=servers)


accepted = partial(snapshot, kind=Baseline)


class Scripted:
    """Each case cycles through its outcomes, as 1 and 0. `old=None` is no old version."""

    def __init__(self, new, old=None, server="here"):
        self.outcomes, self.server, self.asked = {"new": new, "old": old}, server, set()

    def failed_checks(self, draws):
        if self.outcomes["old"] is None and any(draw.side == "old" for draw in draws):
            raise NoControl("there is none")
        self.asked.update(draws)
        cycles = (self.outcomes[draw.side].get(draw.id, "1") for draw in draws)
        passed = (each[d.number % len(each)] == "1" for d, each in zip(draws, cycles, strict=True))
        return [frozenset(() if each else [CHECK]) for each in passed]

    def old_server(self):
        return self.server


def verdict(model, kept, source, rules=AGAINST, prompt="new", servers=HERE):
    """Case `a` passed in the baseline, with this record, and fails now."""
    baseline = accepted(model, "old", a=line("pass", kept))
    results = snapshot(model, prompt, servers, a=line("fail"))
    found = decide(results, baseline, rules, gather(Pairing(baseline, results), rules, source))
    words = [word for word in ("broke", "unreliable", "flaky", "drift") if getattr(found, word)]
    assert (found.verdict == "BLOCK") == ("broke" in words)
    return " ".join(words), " ".join(found.notes)


@pytest.mark.parametrize(
    ("kept", "old", "new", "words", "note"),
    [
        ((5, 5), "1", "0", "broke", ""),
        ((5, 5), "0", "0", "broke", "The old code fails a too"),
        ((5, 5), None, "0", "broke", "was not asked"),
        ((3, 5), "0", "0", "broke", "outside git"),
        ((5, 5), "1", "1", "flaky", ""),
        ((5, 5), "0", "1", "flaky", ""),
        ((3, 5), "01", "10", "flaky", ""),
        ((0, 5), "0", "0", "flaky", ""),
        ((0, 5), "1", "0", "broke", ""),
        ((5, 5), "1", "100", "broke unreliable", ""),
        (None, "1", "1", "broke", "under 5 runs"),
        (None, "0", "0", "broke", "The old code fails a too"),
    ],
)
def test_an_applications_drop_is_flaky_only_if_neither_the_record_nor_the_control_finds_it(
    kept, old, new, words, note
):
    found, notes = verdict(APP, kept, Scripted({"a": new}, old and {"a": old}))
    assert found == words and note in notes


@pytest.mark.parametrize(
    ("old", "new", "server", "words"),
    [
        ("0", "0", "here", "drift"),
        ("1", "1", "here", "flaky"),
        ("1", "0", "here", "broke"),
        ("0", "0", "a gateway", "broke"),
        ("1", "1", "a gateway", "broke"),
        ("0", "0", "", "broke"),
    ],
)
def test_an_apis_old_version_excuses_a_drop_only_at_the_baselines_server(old, new, server, words):
    assert verdict(API, None, Scripted({"a": new}, {"a": old}, server))[0] == words


def test_another_server_for_the_judge_excuses_nothing():
    baseline = accepted(API, "old", HERE | {"judge": "here"}, a=line("pass"))
    results = snapshot(API, "old", HERE | {"judge": "there"}, a=line("fail"))
    evidence = gather(Pairing(baseline, results), AGAINST, Scripted({"a": "0"}, {"a": "0"}))
    assert decide(results, baseline, AGAINST, evidence).broke == ["a"]


@pytest.mark.parametrize(
    ("rules", "new", "words", "calls"),
    [
        (AGAINST, "0", "drift", 0),
        (Settings(), "0", "broke drift", 11),
        (Settings(), "01", "flaky", 4),
    ],
)
def test_the_same_request_is_asked_again_only_to_find_the_providers_drift(rules, new, words, calls):
    source = Scripted({"a": new})
    assert (verdict(API, None, source, rules, prompt="old")[0], len(source.asked)) == (words, calls)


def test_a_check_that_changed_its_verdict_is_not_the_providers_drift():
    baseline = replace(accepted(API, "old", a=line("pass")), regraded={"a"})
    found = decide(snapshot(API, "old", a=line("fail")), baseline, AGAINST)
    assert (found.broke, found.drift) == (["a"], []) and "own answer to a fails" in found.notes[0]


def test_a_lucky_pass_gets_a_second_look_only_beside_noise():
    def gate(noisy_record, status):
        baseline = accepted(APP, "", steady=line("pass", (5, 5)), noisy=line("pass", noisy_record))
        results = snapshot(APP, "", steady=line("pass"), noisy=line(status))
        source = Scripted({"steady": "0"})
        found = decide(
            results, baseline, AGAINST, gather(Pairing(baseline, results), AGAINST, source)
        )
        return found.unreliable, "steady" in {draw.id for draw in source.asked}

    assert gate((3, 5), "fail") == (["steady"], True)
    assert gate((3, 5), "pass") == gate((5, 5), "fail") == ([], False)


def test_a_broad_drop_below_the_record_blocks_though_each_case_recovers():
    names = [f"c{n}" for n in range(20)]
    baseline = accepted(APP, "", **dict.fromkeys(names, line("pass", (5, 5))))
    for failing, blocks in ((2, 0), (4, 1)):
        statuses = itertools.chain(["fail"] * failing, itertools.repeat("pass"))
        results = snapshot(APP, "", **dict(zip(names, map(line, statuses), strict=False)))
        found = decide(
            results,
            baseline,
            AGAINST,
            gather(Pairing(baseline, results), AGAINST, Scripted({}, {})),
        )
        assert (len(found.blocks), len(found.flaky)) == (blocks, failing)


def test_a_failing_cases_record_is_of_the_checks_that_it_passed():
    outcomes = [Outcome(CHECK, "fail"), Outcome(OTHER, "pass")]
    partly = Entry(snapshots.Test("q", (CHECK, OTHER)), "fail", Counts(0, 1), "", outcomes)
    assert record.has_something_to_lose(partly) and not record.has_something_to_lose(line("fail"))
    baseline = accepted(APP, "", partly=partly, whole=line("pass"))
    records = make_records(["partly", "whole"], baseline, Scripted({"partly": "0", "whole": "10"}))
    assert records == {"partly": (5, 5), "whole": (3, 5)}


@pytest.mark.parametrize(
    ("rises", "on_branch", "ceiling"),
    [
        ([], 2, 1),
        ([(1, 2)], 2, 2),
        ([(1, 2), (2, 4)], 4, 4),
        ([(1, 2)], 1.5, 1.5),  # partly undone
        ([(1, 2)], 3, 2),  # crept on with no reason
        ([(0.5, 1)], 1.9, 1),  # a return to the reference's cost
        ([(3, 6)], 6, 1),  # from before the reference got cheaper
        ([("edited", "by hand")], 2, 1),
    ],
)
def test_there_is_one_cost_ceiling(rises, on_branch, ceiling):
    def costing(dollars):
        costs = Costs(API, [1, 0], {"a": [1000 * dollars, 0]}, "id")
        return replace(accepted(API, "", a=line("pass")), costs=costs)

    reasons = [{"old": str(old), "new": str(new)} for old, new in rises]
    baseline = replace(costing(1), branch=Branch(costing(on_branch), costing(1), rises=reasons))
    assert cost_change(baseline, costing(10), 20).allowed == pytest.approx(ceiling)


def test_only_a_header_that_signs_in_is_left_out_of_the_keys():
    signs_in = ["Authorization", "x-api-key", "X-Gateway-Key", "Helicone-Auth", "x-portkey-api-key"]
    routes = ["x-portkey-config", "x-portkey-virtual-key", "X-Route", "Cookie", "x-token-budget"]
    assert [name for name in signs_in + routes if shapes_reply(f"{name}: ${{A}}")] == routes


def test_the_simulation_tells_a_break_from_noise():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/gate_simulation.py"))

    def simulate(model, *scene, **how):
        return benchmark["simulate"](benchmark[model], "tau-bench", 30, *scene, **how)

    blocked, calls = simulate("API", "harmless", 200)
    assert blocked <= 0.02 and calls < 1
    assert simulate("API", "harmless", 50, confirm=False)[0] > 0.9
    assert simulate("API", "one broken", 200)[0] >= 0.95
    once, thrice = (simulate("API", "one at 50%", 200, repeat=n)[0] for n in (1, 3))
    assert 0.4 <= once < thrice - 0.2
    assert simulate("APPLICATION", "harmless", 200)[0] <= 0.02
    assert simulate("APPLICATION", "one broken", 200, outside_git=True)[0] >= 0.95
