"""Costs, the dry run and the caps."""

import time

import genai_prices
import pytest
from loopback import Raw, error, marked, success

from evalsheet.models.failures import CallFailed
from evalsheet.models.spend import Budget

# The loopback server reports 100 tokens in and 10 out, so a call costs $0.11, and a verdict $0.22.
PRICES = (
    'prices."chat:m" = {input = 1000, output = 1000}\n'
    'prices."chat:judge" = {input = 2000, output = 2000}\n'
    "max_tokens = 10\n"
)


def cases(suite, n, kind="exact_match"):
    suite.sheet(*(f"c{i},[[{i}]]{'.' * 80},{i},{kind}" for i in range(n)))


def test_model_and_judge_are_priced_apart(suite, server):
    cases(suite, 3, "llm_rubric")
    suite.write("evalsheet.toml", PRICES)
    summary = suite("run", *server.flags(), "--judge", "chat:judge", "--json").json
    model, judge = summary["spend"].values()
    assert (model["cost"], judge["cost"], summary["cost"]) == (0.33, 0.66, 0.99)
    assert (model["input_tokens"], judge["output_tokens"]) == (300, 30)
    assert 0 < model["median_seconds"] <= model["p95_seconds"]


def test_published_prices_count_anthropics_cached_tokens(suite, server):
    cases(suite, 1)
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 5000}
    body = success("/messages", "0") | {"model": "claude-haiku-5-5", "usage": usage}
    server.answer = lambda seen: Raw(body)
    cost = suite("run", *server.flags("anthropic:claude-haiku-5-5"), "--json").json["cost"]
    published = genai_prices.extract_usage(body, provider_id="anthropic").calc_price().total_price
    assert cost == pytest.approx(float(published)) and cost > 0


def test_an_unknown_price_is_never_zero(suite, server):
    cases(suite, 1)
    flags = server.flags("chat:deepseek-r1")
    assert 'prices."chat:deepseek-r1"' in suite("run", *flags, "--budget", 1, code=2).err
    assert suite("run", *flags, "--dry-run", "--json").json["cost"] is None
    assert not server.seen
    assert "cost unknown" in suite("run", *flags).out


def test_a_dry_run_calls_nothing_and_bounds_the_cost(suite, server):
    cases(suite, 4, "llm_rubric")
    suite.write("evalsheet.toml", PRICES + 'judge = "chat:judge"')
    suite("run", *server.flags(), "--only", "c0")
    estimate = suite("run", *server.flags(), "--dry-run", "--json").json
    assert (estimate["calls"], estimate["judge_calls"], estimate["cached"]) == (3, 3, 2)
    assert len(server.seen) == 2 and not (suite / "results").exists()
    assert suite("run", *server.flags(), "--json").json["cost"] <= estimate["cost"]


@pytest.mark.parametrize("workers", [1, 32])
def test_the_budget_is_a_hard_cap_and_the_next_run_goes_on(suite, server, workers):
    cases(suite, 15)
    suite.write("evalsheet.toml", PRICES + f"budget = 1\nworkers = {workers}")
    server.answer = lambda seen: time.sleep(0.02) or marked(seen)
    first = suite("run", *server.flags(), "--json", code=3).json
    assert (first["passed"], first["cost"], len(server.seen)) == (8, 0.88, 8)
    reasons = {row["reason"][:15] for row in suite.results().values() if row["status"] == "error"}
    assert reasons == {"budget_exceeded"}
    assert suite("run", *server.flags(), "--json").json["passed"] == len(server.seen) == 15


def test_a_reply_that_costs_more_than_its_bound_raises_later_reserves(caplog):
    budget = Budget(12, None)
    for _ in range(2):
        budget.reserve(1)
        budget.settle(1, 5)
    assert "may pass --budget" in caplog.text
    with pytest.raises(CallFailed, match="budget_exceeded"):
        budget.reserve(1)


def test_max_calls_counts_model_judge_and_retries(suite, server):
    cases(suite, 20, "llm_rubric")
    server.answer = lambda seen: error(500) if len(server.seen) % 4 == 0 else marked(seen)
    suite(
        "run", *server.flags(), "--judge", "chat:judge", "--max-calls", 25, "--workers", 16, code=3
    )
    assert len(server.seen) == 25


@pytest.mark.parametrize("model", ["chat:m", "openai:m"])
def test_a_reply_that_is_lost_on_its_way_counts_against_the_budget(suite, server, model):
    cases(suite, 1)
    suite.write("evalsheet.toml", "prices.m = {input = 0, output = 1000}\nmax_tokens = 1000\n")
    server.answer = lambda seen: lambda to: to.send(Raw("{", headers={"content-length": 99}))
    done = suite("run", *server.flags(model), "--budget", 2.5, code=3)
    assert len(server.seen) == 2 and "not counting 2 lost replies" in done.out


def test_loading_an_application_is_not_in_its_latency(tmp_path, monkeypatch):
    import evalsheet
    from evalsheet.models.adapters.function import FunctionModel

    # Each call has to load a process of its own, and by the clock that takes an hour.
    start, clock, loaded = FunctionModel._start, time.monotonic, []

    def slow_start(model):
        child = start(model)
        loaded.append(3600)
        model._idle = type(model._idle)()
        return child

    monkeypatch.setattr(FunctionModel, "_start", slow_start)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(loaded))
    (tmp_path / "app.py").write_text("def answer(prompt):\n    return prompt\n")
    case = {"id": "a", "input": "x", "expected": "x", "assertion_type": "contains"}
    run = evalsheet.run(tmp_path, tests=[case], model="python:app.py:answer")
    assert len(loaded) == 2 and run.summary["passed"] == 1
    assert run.spend["p95_seconds"] < 3600 and run.spend["spend"]["model"]["p95_seconds"] < 3600
