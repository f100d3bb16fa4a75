"""Each request is priced by its own usage and the tier that served it, or else is unknown."""

import inspect
import json
from dataclasses import replace
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers
from loopback import Raw, marked, success

from evalsheet.core.records import Request, Usage
from evalsheet.errors import InputError
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.prices import price_of
from evalsheet.models.providers import parse_spec
from evalsheet.settings import parse_keys

with_tiers = pytest.mark.skipif(
    "price_context" not in inspect.signature(genai_prices.calc_price).parameters,
    reason="this genai-prices publishes no tiers",
)
OWN = {"input": 1, "output": 10}
TOKENS = Usage(1000, 100)  # $0.002 at that price


def prices(model, own=None, url=""):
    provider, name = parse_spec(model)
    return price_of(Endpoint(provider, name, Path(), url=url or provider.url), own and {model: own})


def asking(**params):
    return Request("x" * 1000, options={"max_tokens": 100, "params": params})


def served(**tier):
    return replace(TOKENS, tier=tuple(tier.items()))


def times_standard(model, usage, own=None, **params):
    found = prices(model, own)
    cost = found.cost(asking(**params), usage)
    return cost and round(cost / found.cost(asking(), TOKENS), 6)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
@pytest.mark.parametrize("size", [5_000, 100_000, 300_000])
def test_every_published_price_is_the_librarys(provider, size):
    price_id = parse_spec(provider).provider.price_id
    counts = {"cache_read_tokens": 2000, "cache_write_tokens": 1000}
    theirs, compared = genai_prices.Usage(input_tokens=size, output_tokens=70, **counts), 0
    for model in next(each.models for each in providers if each.id == price_id):
        if found := prices(f"{provider}:{model.id}"):
            expected = genai_prices.calc_price(theirs, model.id, provider_id=price_id).total_price
            cost = found.cost(asking(), Usage(size, 70, 2000, 1000))
            assert cost == pytest.approx(float(expected)), model.id
            compared += 1
    assert compared > 10


@with_tiers
@pytest.mark.parametrize("own", [None, OWN])
@pytest.mark.parametrize(
    ("model", "tier", "params", "factor"),
    [
        ("openai:gpt-5", {"service_tier": "priority"}, {}, 2),
        ("openai:gpt-5", {"service_tier": "flex"}, {"service_tier": "flex"}, 0.5),
        ("openai:gpt-5", {"service_tier": "default"}, {"service_tier": "priority"}, 1),
        ("openai:gpt-5", {}, {"service_tier": "priority"}, 2),
        ("openai:gpt-5", {"service_tier": "scale"}, {}, None),
        ("openai:gpt-4o", {"service_tier": "flex"}, {}, None),
        ("openai:gpt-5", {}, {"web_search_options": {}}, None),
        ("azure:gpt-5", {"service_tier": "priority"}, {}, None),
        ("anthropic:claude-opus-5-5", {"speed": "fast", "service_tier": "standard"}, {}, 2),
        ("anthropic:claude-opus-5-5", {"speed": "fast", "inference_geo": "us"}, {}, 2.2),
        ("anthropic:claude-opus-5-5", {"service_tier": "priority"}, {}, None),
        ("anthropic:claude-opus-5-5", {}, {"context_management": {"edits": ["clear"]}}, 1),
        ("anthropic:claude-opus-5-5", {}, {"context_management": {"edits": ["compact"]}}, None),
        ("anthropic:claude-haiku-5-5", {"speed": "fast"}, {}, None),
    ],
)
def test_the_tier_that_served_decides(model, tier, params, factor, own):
    assert times_standard(model, served(**tier), own, **params) == factor


@pytest.mark.parametrize(
    ("model", "own", "usage", "rate"),
    [
        ("anthropic:m", OWN, Usage(1000, 0, 0, 1000, 0), 1.25),
        ("anthropic:m", OWN, Usage(1000, 0, 0, 1000, 500), 1.625),
        ("anthropic:claude-haiku-4-5", None, Usage(1000, 0, 0, 1000, 1000), 2),
        ("openai:m", OWN, Usage(1000, 0, 0, 1000), 1.25),
        ("openai:m", OWN, Usage(1000, 0, 0, 1000, 1000), 2),
        ("openai:m", OWN, Usage(1000, 0, 1000), 1),
        ("openai:gpt-4o", OWN, Usage(1000, 0, 1000), 0.5),
        ("openai:gpt-4o", OWN | {"cache_read": 0.2}, Usage(1000, 0, 1000), 0.2),
        ("chat:m", OWN, Usage(1000, 0, 0, 1000), None),
        ("chat:m", OWN | {"cache_write": 3}, Usage(1000, 0, 0, 1000), 3),
    ],
)
def test_the_prompt_cache_has_its_own_rates(model, own, usage, rate):
    cost = prices(model, own, "http://localhost").cost(asking(), usage)
    assert cost == (rate and pytest.approx(rate / 1000))


def test_cached_input_in_a_batch_is_halved_only_where_the_provider_says_so():
    cached = Usage(1000, 0, 1000)
    assert prices("anthropic:m", OWN).in_batches().cost(asking(), cached) == pytest.approx(5e-5)
    own = OWN | {"cache_read": 0.5}
    assert prices("openai:m", own).in_batches().cost(asking(), cached) is None
    own |= {"batch": {"input": 0.5, "output": 5, "cache_read": 0.4}}
    assert prices("openai:m", own).in_batches().cost(asking(), cached) == pytest.approx(4e-4)
    published = prices("openai:gpt-4o").in_batches().cost(asking(), cached)
    assert published in (None, prices("openai:gpt-4o").cost(asking(), cached))


@pytest.mark.parametrize(
    ("model", "own", "premium"),
    [
        ("vertex:claude-haiku-4-5@20251001", None, 1.1),
        ("vertex:claude-sonnet-4@20250514", None, 1),
        ("vertex:claude-haiku-4-5@20251001", OWN, 1),
    ],
)
def test_vertex_costs_more_in_a_region(monkeypatch, model, own, premium):
    costs = []
    for region in ("global", "us-east5"):
        monkeypatch.setenv("CLOUD_ML_REGION", region)
        costs.append(prices(model, own).list_cost(asking(), TOKENS))
    assert costs[1] / costs[0] == pytest.approx(premium)


def test_a_price_that_is_not_published_can_be_stated():
    europe = "https://eu.api.openai.com/v1"
    assert prices("openai:gpt-5", url=europe).most(asking()) is None
    assert prices("openai:gpt-5", OWN, europe).cost(asking(), TOKENS) == pytest.approx(0.002)
    assert prices("openai:gpt-4o-search-preview") is None
    own = OWN | {"plugins": OWN | {"request": 0.02}}
    search = asking(plugins=[{"id": "web"}])
    assert prices("openai:m", OWN).most(search) is None
    assert prices("openai:m", own).cost(search, TOKENS) == pytest.approx(0.022)


@with_tiers
@pytest.mark.parametrize(
    ("model", "params", "dearest"),
    [
        ("openai:gpt-6-luna", {}, served(service_tier="priority")),
        ("openai:gpt-6-luna", {"prompt_cache_options": {"ttl": "12h"}}, served()),
        ("openai:gpt-4o", {"service_tier": "flex"}, served(service_tier="default")),
        ("anthropic:claude-opus-5-5", {"speed": "fast"}, served(speed="fast", inference_geo="us")),
        ("anthropic:claude-opus-5-5", {"cache_control": {"ttl": "1h"}}, served()),
    ],
)
def test_the_bound_covers_the_dearest_reply(model, params, dearest):
    found, request = prices(model), asking(**params)
    cost = found.cost(request, replace(dearest, cache_write=dearest.input))
    assert cost <= found.most(request) < 2.3 * cost


@pytest.mark.parametrize(
    "entry", ["cache_reed = 1", "cache_read = -1", "fast = {input = 1}", "request = {input = 1}"]
)
def test_a_misshapen_price_is_refused(entry):
    with pytest.raises(InputError, match="name of a tier"):
        parse_keys(f"prices.m = {{input = 1, output = 1, {entry}}}")


def at_tier(tier):
    return lambda seen: Raw(success(seen.path, marked(seen)) | {"service_tier": tier})


@pytest.fixture
def six(suite):
    suite.sheet(*(f"c{i},[[{i}]]{'.' * 100},{i},exact_match" for i in range(6)))
    suite.write("evalsheet.toml", "prices.m = {input = 1, output = 10}\n")
    return suite


@pytest.mark.parametrize("model", ["openai:m", "chat:m"])
def test_a_dearer_tier_shows_in_the_summary_and_the_gate_from_the_cache_too(six, server, model):
    server.answer = at_tier("default")
    six.accept(*server.flags(model))
    server.answer = at_tier("priority")
    done = six("run", *server.flags(model), "--no-cache", "--json")
    assert (done.json["cost"], done.json["list_cost"]) == (None, None)
    assert "priority = {input" in done.err
    six("regress", "--max-cost-growth", 50, code=3)
    six.edit("evalsheet.toml", "10}", "10, priority = {input = 2, output = 20}}")
    again = six("run", *server.flags(model), "--json").json
    assert (again["calls"], again["list_cost"]) == (0, 0.0024)
    assert "2.0 times" in six("regress", "--max-cost-growth", 50, code=1).out


def test_a_budget_refuses_a_tier_with_no_price_until_the_line_that_it_gives_is_added(six, server):
    server.answer = at_tier("priority")
    flags = [*server.flags("openai:m"), "--param", "service_tier=priority", "--budget", 1]
    refusal = six("run", *flags, code=2).err
    assert not server.seen
    six.write("evalsheet.toml", " ".join(refusal[refusal.index('prices."') :].split()))
    assert six("run", *flags, "--json").json["cost"] == pytest.approx(6 * 30 / 1e6)


def test_a_budget_stops_at_a_reply_whose_tier_has_no_price(six, server):
    server.answer = at_tier("scale")
    done = six("run", *server.flags(), "--budget", 1, "--workers", 1, "--json", code=3).json
    assert (len(server.seen), done["passed"]) == (1, 1)
    assert "the price of chat:m with scale" in done["stopped"]
    server.answer = at_tier("flex")  # it has no price either, but is never dearer
    assert six("run", *server.flags(), "--budget", 1, "--json").json["passed"] == 6


@with_tiers
def test_fast_mode_and_one_hour_writes_are_in_the_cost_and_within_the_budget(six, server):
    usage = {"input_tokens": 0, "output_tokens": 10, "cache_creation_input_tokens": 150}
    usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 150}, "speed": "fast"}
    usage |= {"service_tier": "standard", "inference_geo": "not_available"}
    server.answer = lambda seen: Raw(success(seen.path, marked(seen)) | {"usage": usage})
    mark = json.dumps({"type": "ephemeral", "ttl": "1h"})
    flags = ["--param", "speed=fast", "--param", f"cache_control={mark}", "--max-tokens", 10]
    flags += [*server.flags("anthropic:claude-opus-5-5"), "--budget", 0.01, "--json"]
    cost = six("run", *flags, code=3).json["cost"]
    assert 0 < cost == pytest.approx(len(server.seen) * (150 * 16 + 10 * 40) / 1e6) and cost < 0.01


def test_each_request_of_a_tool_loop_is_priced_alone(suite, server):
    def answer(seen):
        body = success(seen.path, "ok", 150_000, 0)
        call = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
        is_first = len(seen.body["messages"]) == 1
        return Raw(body | ({"content": [call], "stop_reason": "tool_use"} if is_first else {}))

    server.answer = answer
    suite.write("tools.json", '[{"name": "find"}]')
    header = "id,input,expected,assertion_type,eval_tool_results"
    suite.sheet(["a", "x", "ok", "contains", '{"find": "y"}'], header=header)
    flags = [*server.flags("anthropic:claude-sonnet-4-5"), "--tools", "tools.json", "--json"]
    done = suite("run", *flags).json
    assert done["cost"] == done["list_cost"] == pytest.approx(0.3 * 3)  # not 6, as past 200,000
