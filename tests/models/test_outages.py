"""Faults, dead keys, hangs, Ctrl-C and kill -9."""

import random
import signal
import socket
import threading
import time
from collections import Counter

import pytest
from loopback import Raw, error, marked, reset, success

MODELS = ["chat:m", "openai:m", "anthropic:m"]


def cases(suite, n):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(n)))


def gemini_quota(period, delay):
    quota = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    return Raw([{"error": {"message": "Quota", "details": [quota, {"retryDelay": delay}]}}], 429)


def dripping(server, start):
    def drip(handler):
        handler.wfile.write(start)
        while not server.closing.wait(0.05):
            handler.wfile.write(b"a")

    return drip


@pytest.mark.parametrize("model", MODELS)
def test_a_fifth_of_the_calls_failing_loses_no_case(suite, server, model):
    cases(suite, 100)
    tries = Counter()
    faults = [error(429, headers={"retry-after-ms": 5}), error(408), error(500), error(529), reset]

    def answer(seen):
        tries[seen.prompt] += 1
        rng = random.Random(f"{seen.prompt} {tries[seen.prompt]}")
        return rng.choice(faults) if rng.random() < 0.2 else marked(seen)

    server.answer = answer
    summary = suite("run", *server.flags(model), "--json").json
    assert summary["passed"] == 100 and summary["calls"] == len(server.seen) > 110


def test_retry_after_is_obeyed_by_every_worker(suite, server):
    cases(suite, 6)
    arrivals = []

    def answer(seen):
        arrivals.append(time.monotonic())
        if seen.prompt == "[[0]]" and [s.prompt for s in server.seen].count("[[0]]") <= 2:
            return error(429, headers={"retry-after": 1})
        time.sleep(0.5 * (len(arrivals) <= 2))
        return marked(seen)

    server.answer = answer
    done = suite("run", *server.flags(), "--workers", 2)
    assert "6/6" in done.out and done.err.count("Rate limit") == 1
    assert arrivals[2] - arrivals[0] >= 1 and arrivals[-1] - arrivals[0] >= 2


def test_rpm_spaces_the_requests(suite, server):
    cases(suite, 6)
    started = time.monotonic()
    suite("run", *server.flags(), "--rpm", 200)
    assert time.monotonic() - started >= 5 * 60 / 200


@pytest.mark.parametrize(
    ("model", "fault", "cause"),
    [
        *((model, error(401), "key was refused") for model in MODELS),
        ("chat:m", error(429, code="insufficient_quota"), "top up"),
        ("openai:m", error(429, type="insufficient_quota"), "top up"),
        ("anthropic:m", error(400, "Your credit balance is too low"), "top up"),
        ("chat:m", error(429, details={"error_code": "enforced_spend_limit_reached"}), "top up"),
        ("chat:m", error(429, headers={"retry-after": 86400}), "Retry-After 86400"),
        (
            "chat:m",
            error(503, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
            "Retry-After",
        ),
        ("chat:m", error(404), "Check --model"),
        ("chat:m", error(403), "key was refused"),
        ("chat:m", error(402), "top up"),
        ("chat:m", error(422, "Budget has been exceeded! Max budget: 1"), "top up"),
        ("chat:m", Raw([{"error": {"message": "API key not valid."}}], 400), "key was refused"),
        ("chat:m", error(400, "Unsupported value: 'temperature'"), "Unsupported value"),
        ("chat:m", gemini_quota("Day", "1s"), "daily quota"),
        ("chat:m", gemini_quota("Minute", "500.2s"), "Retry-After 500"),
    ],
)
def test_a_hopeless_run_stops_within_one_wave(suite, server, model, fault, cause):
    cases(suite, 200)
    server.answer = lambda seen: fault
    done = suite("run", *server.flags(model), "--workers", 4, code=3)
    assert len(server.seen) <= 4 and done.text.count(cause) == 1
    assert set(suite.statuses().values()) == {"error"}


@pytest.mark.parametrize("model", ["chat:m", "openai:m"])
def test_an_unexplained_4xx_for_every_request_costs_one_wave_and_a_probe(suite, server, model):
    cases(suite, 200)
    server.answer = lambda seen: error(400, f"No (request {len(server.seen)})")
    done = suite("run", *server.flags(model), "--workers", 4, code=3)
    assert len(server.seen) <= 4 + 1 and done.text.count("Check the settings") == 1


@pytest.mark.parametrize(
    ("fault", "probes"),
    [
        (error(400, "Input and max_tokens exceed the context limit"), 0),
        (error(403, "This model requires moderation, and your input was flagged"), 0),
        (error(400, "No"), 1),
    ],
)
def test_bad_cases_at_the_top_starve_no_others(suite, server, fault, probes):
    bad = {f"[[{i}]]" for i in range(20)}
    server.answer = lambda seen: fault if seen.prompt in bad else marked(seen)
    for good in (5, 10):  # the second run has the first five cached
        cases(suite, 20 + good)
        server.seen.clear()
        summary = suite("run", *server.flags(), "--workers", 4, "--json", code=3).json
        assert (summary["passed"], summary["stopped"]) == (good, None)
        assert summary["calls"] == len(server.seen) == 25 + probes


def test_the_server_says_what_is_worth_another_try(suite, server):
    upstream = {"code": 502, "message": "Provider returned error"}
    half = success("/completions", "ha")
    half["choices"][0]["error"] = upstream
    first = {
        "in-flight-credit": (error(402, headers={"retry-after": 0}), "pass"),
        "inside-200": (Raw({"error": upstream}), "pass"),
        "inside-choice": (Raw(half), "pass"),
        "delay": (gemini_quota("Minute", "0.01s"), "pass"),
        "bad-inside-200": (Raw({"error": {"code": 400, "message": "too long"}}), "error"),
        "final-500": (error(500, headers={"x-should-retry": "false"}), "error"),
        "final-429": (error(429, headers={"X-Should-Retry": "false"}), "error"),
    }
    suite.sheet(*(f"{name},{name},ok,exact_match" for name in first))
    faults = {name: fault for name, (fault, _) in first.items()}
    server.answer = lambda seen: faults.pop(seen.prompt, "ok")
    suite("run", *server.flags(), code=3)
    assert suite.statuses() == {name: status for name, (_, status) in first.items()}
    assert len(server.seen) == len(first) + 4


def test_a_lasting_outage_stops_the_run(suite, server):
    cases(suite, 500)
    server.answer = lambda seen: error(503, headers={"retry-after": 0})
    assert "calls in a row" in suite("run", *server.flags(), code=3).out
    assert len(server.seen) <= 8 * (16 + 8)


@pytest.mark.parametrize("model", ["chat:m", "openai:m"])
def test_an_unreachable_server_is_one_message(suite, model):
    cases(suite, 200)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        done = suite("run", "--model", model, "--base-url", url, code=3)
    assert done.text.count(f"Cannot reach {url} (Connection refused)") == 1


@pytest.mark.parametrize("model", MODELS)
def test_the_timeout_ends_silence_and_dripping(suite, server, model):
    cases(suite, 4)
    hangs = {
        "[[1]]": lambda handler: server.closing.wait(),
        "[[2]]": dripping(server, b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n"),
        "[[3]]": dripping(server, b"HTTP/1.1 200 OK\r\nx-slow: "),
    }
    server.answer = lambda seen: hangs.get(seen.prompt) or marked(seen)
    done = suite("run", *server.flags(model), "--timeout", 2, code=3)
    assert "Pass rate: 25% (1/4; 3 errors" in done.out and len(server.seen) == 4
    assert all("raise --timeout" in row["reason"] for row in list(suite.results().values())[1:])


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_and_pays_twice_only_for_calls_in_flight(suite, server, stop, code):
    cases(suite, 40)
    suite.accept(*server.flags())
    unbroken = [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")]
    (suite / ".evalsheet/cache.sqlite").unlink()
    server.seen.clear()
    stuck = threading.Semaphore(0)

    def answer(seen):
        if int(marked(seen)) < 20:
            return marked(seen)
        stuck.release()
        return dripping(server, b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n")

    server.answer = answer
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with suite.start("run", *server.flags(), "--workers", 4, preexec_fn=default_sigint) as process:
        assert all(stuck.acquire(timeout=60) for _ in range(4))
        process.send_signal(stop)
        assert process.wait(30) == code  # half of --timeout, so it did not wait for the calls
    assert suite.read("results/results.csv") == unbroken[0]
    assert "did not finish" in suite("regress", code=2).err
    server.answer = marked
    assert suite("run", *server.flags(), "--json").json["cached"] == 20
    assert len(server.seen) == 44
    assert [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")] == unbroken
