"""Anthropic's prompt cache, on a server that bills as its documentation says."""

import json
import threading
import time

import pytest
from loopback import Raw, error, marked, success
from sdk_types import assert_fits_sdk

MODEL = "anthropic:claude-haiku-5-5"
LONG = "Answer as the handbook says. " * 700
TOOLS = [{"name": "look_up", "description": LONG, "parameters": {"type": "object"}}]


class Billing:
    """Four characters are a token. An entry can be read once its writer's reply has begun."""

    def __init__(self):
        self.stored, self.lock, self.writes, self.billed = set(), threading.Lock(), 0, 0.0

    def __call__(self, seen):
        system = seen.body.get("system", [])
        blocks = [
            *seen.body.get("tools", []),
            *([{"text": system}] if isinstance(system, str) else system),
        ]
        start, marks = "", [""]
        for block in blocks:
            start += block.get("text") or block["description"]
            marks += [start] * ("cache_control" in block and len(start) >= 4 * 1024)
        read = max(len(mark) for mark in marks if mark in self.stored or not mark) // 4
        written = len(marks[-1]) // 4 - read
        plain = len(start + seen.prompt) // 4 - read - written
        time.sleep(0.1)
        with self.lock:
            self.stored.update(marks)
            self.writes += bool(written)
            self.billed += plain + 1.25 * written + 0.1 * read
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        usage |= {"input_tokens": plain, "output_tokens": 0}
        return Raw(success(seen.path, marked(seen)) | {"usage": usage})


@pytest.fixture
def billing(suite, server):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(30)))
    suite.write("system.txt", LONG)
    suite.write("tools.json", json.dumps(TOOLS))
    server.answer = Billing()
    return server.answer


def marks(server):
    return {json.dumps(seen.body).count("cache_control") for seen in server.seen}


@pytest.mark.parametrize("shared", [("--system", "system.txt"), ("--tools", "tools.json")])
def test_one_request_writes_and_the_rest_read(suite, server, billing, shared):
    run = suite("run", *server.flags(MODEL), *shared, "--json").json
    assert billing.writes == 1 and run["passed"] == 30
    assert run["cost"] == pytest.approx(billing.billed * 0.10 / 1e6)
    assert run["cost"] / run["list_cost"] == pytest.approx((1.25 + 29 * 0.1) / 30, abs=0.001)
    assert_fits_sdk(server.seen[0])


def test_a_stated_price_gets_the_same_discount(suite, server, billing):
    suite.write("evalsheet.toml", 'prices."anthropic:m" = {input = 3, output = 15}')
    run = suite("run", *server.flags("anthropic:m"), "--system", "system.txt", "--json").json
    assert run["cost"] == pytest.approx(billing.billed * 3 / 1e6)


def test_the_mark_is_no_part_of_our_own_key(suite, server, billing):
    flags = (*server.flags(MODEL), "--system", "system.txt", "--json")
    suite("run", *flags, "--only", "c0")
    assert marks(server) == {0}  # one request shares nothing
    assert suite("run", *flags).json["cached"] == 1


@pytest.mark.parametrize("system", ["Be brief.", LONG + "{input}"], ids=["short", "of one case"])
def test_what_would_save_nothing_is_not_marked(suite, server, billing, system):
    suite.write("system.txt", system)
    suite("run", *server.flags(MODEL), "--system", "system.txt")
    assert marks(server) == {0}


def test_tools_are_cached_ahead_of_a_system_prompt_that_varies(suite, server, billing):
    suite.write("system.txt", LONG + "{input}")
    suite("run", *server.flags(MODEL), "--system", "system.txt", "--tools", "tools.json")
    assert marks(server) == {1} and billing.writes == 1


def test_a_parameter_turns_it_off(suite, server, billing):
    suite("run", *server.flags(MODEL), "--system", "system.txt", "--param", "cache_control=null")
    assert marks(server) == {0}


@pytest.mark.parametrize("refusal", [error(400, "Bad request"), error(422, "str type expected")])
def test_a_gateway_that_refuses_the_mark_gets_none(suite, server, billing, refusal):
    server.answer = lambda seen: refusal if "cache_control" in str(seen.body) else marked(seen)
    assert (
        suite("run", *server.flags(MODEL), "--system", "system.txt", "--json").json["passed"] == 30
    )
    assert len(server.seen) == 31
