"""`run --batch`, with the real SDKs against a loopback server."""

import json
import threading

import pytest
from batch_server import ERRORED, EXPIRED, LEFT_OUT, BatchServer
from harness import KEY, environment
from loopback import Raw, Seen, error, marked, success

import evalsheet
from evalsheet.models.batches import round as batch_round

both = pytest.mark.parametrize("provider", ["anthropic", "openai"])
ROWS = [f"{name},[[{name}]],{name},exact_match,x," for name in "abcd"]
JUDGED = "j,[[fine]],is polite,llm_rubric,x,"
CALL = (100 * 1 + 10 * 10) / 1e6  # the full price of the server's usual reply


@pytest.fixture
def server():
    with BatchServer() as running:
        yield running
        assert not running.seen, "a live call was made"


@pytest.fixture(autouse=True)
def priced(suite):
    price = "{input = 1, output = 10}"
    suite.write("evalsheet.toml", f"prices.m = {price}\nprices.judge = {price}\n")


@pytest.fixture
def run(suite, server, monkeypatch):
    """In this process, because a new one takes seconds to import an SDK."""
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.setenv(name, environment()[name])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(batch_round, "_FIRST_PAUSE", 0.01)

    def run(provider="openai", **settings):
        _, model, _, url = server.flags(f"{provider}:m")
        given = {"model": model, "base_url": url, "judge": f"{provider}:judge", "batch": True}
        return evalsheet.run(suite.path, **given | settings)

    return run


def command(server, provider="openai"):
    return ["run", "--batch", *server.flags(f"{provider}:m"), "--judge", f"{provider}:judge"]


def ledger(suite):
    return [json.loads(path.read_text()) for path in (suite / ".evalsheet/batches").glob("*.json")]


def kill_when(event, suite, *arguments):
    with suite.start(*arguments) as process:
        try:
            assert event.wait(60)
        finally:
            process.kill()


def stop_while_waiting(run, server, **settings):
    """Leaves a batch unfinished, as a key that is revoked during the wait would."""
    server.before_look = lambda: error(401)
    assert "pick the batch up" in run(**settings).spend["stopped"]
    server.before_look = lambda: None


@both
def test_a_killed_run_is_picked_up_and_submits_nothing_twice(suite, server, provider):
    suite.sheet(*ROWS)
    server.answer = lambda seen: ERRORED if seen.prompt == "[[b]]" else marked(seen)
    server.holds, looked = lambda batch: True, threading.Event()
    server.before_look = looked.set
    kill_when(looked, suite, *command(server, provider))
    assert [(note["format"], note["id"]) for note in ledger(suite)] == [(1, "batch_0")]
    assert KEY not in json.dumps(ledger(suite))

    server.holds = lambda batch: False
    done = suite(*command(server, provider), "--json", code=3)
    assert len(server.batches) == 1
    assert suite.statuses() == {"a": "pass", "b": "error", "c": "pass", "d": "pass"}
    assert "errored (Overloaded)" in suite.results()["b"]["reason"]
    assert (done.json["calls"], done.json["cached"]) == (4, 0)
    assert done.json["cost"] == pytest.approx(3 * CALL / 2)
    assert "picked up" in done.err and "4 of 4 done" in done.err
    assert not ledger(suite)


@both
def test_a_kill_before_the_id_arrives_submits_nothing_twice(suite, server, run, provider):
    suite.sheet(*ROWS)
    submitted = threading.Event()
    server.holds = lambda batch: True
    server.after_submit = lambda batch: submitted.set() or (server.closing.wait() and None)
    kill_when(submitted, suite, *command(server, provider))
    assert [note["id"] for note in ledger(suite)] == [""]

    # Somebody else's batch, of the same size and newer, must not pass for ours.
    server.add({f"other-{n}": Seen("", {}, {"input": "[[wrong]]"}) for n in range(4)})
    looks = iter(range(1000))
    server.holds = lambda batch: batch.id == "batch_0" and next(looks) < 2
    assert run(provider).summary["passed"] == 4
    assert len(server.batches) == 2


@both
def test_two_rounds_give_the_bytes_of_a_live_run_at_half_the_price(suite, server, run, provider):
    suite.sheet(
        *(f"{row},," for row in ROWS),
        "twin,[[a]],a,exact_match,x,,,",
        "odd,[[é\u2028ü]],ü,contains,x,,,",
        "judged,[[fine]],fine,contains,x,,is polite,llm_rubric",
        "spared,[[rude]],fine,contains,x,,is polite,llm_rubric",
        header="id,input,expected,assertion_type,category,fake_reply,expected_2,assertion_type_2",
    )
    spend = run(provider, out="batch").spend
    assert [len(batch.items) for batch in server.batches] == [7, 1]
    assert (spend["calls"], spend["judge_calls"], spend["cached"]) == (7, 1, 1)

    assert run(provider, batch=False).spend["cached"] == 9  # one cache serves both
    assert run(provider).spend["cached"] == 9 and len(server.batches) == 2
    live = run(provider, batch=False, no_cache=True).spend
    assert spend["cost"] == pytest.approx(live["cost"] / 2) == pytest.approx(8 * CALL / 2)
    for name in ("results.csv", "summary.json"):
        assert (suite / "batch" / name).read_bytes() == (suite / "results" / name).read_bytes()
    batched = [seen.body for batch in server.batches for seen in batch.items.values()]
    assert all(seen.body in batched for seen in server.seen) and len(server.seen) == 8
    server.seen.clear()


@both
def test_only_the_items_that_failed_are_asked_again(suite, server, run, provider):
    suite.sheet(*ROWS)
    fates = {"[[a]]": EXPIRED, "[[c]]": LEFT_OUT}
    server.answer = lambda seen: fates.get(seen.prompt, marked(seen))
    run(provider)
    assert suite.statuses() == {"a": "error", "b": "pass", "c": "error", "d": "pass"}
    assert "expired" in suite.results()["a"]["reason"]
    server.answer = marked
    assert run(provider).summary["passed"] == 4
    assert server.batches[1].prompts == ["[[a]]", "[[c]]"]


def test_a_resume_after_an_edit_sends_only_the_new_and_keeps_the_old(suite, server, run):
    suite.sheet(*ROWS[:2])
    stop_while_waiting(run, server)
    suite.sheet(*ROWS[1:3])
    assert run().summary["passed"] == 2
    suite.sheet(*ROWS[:3])
    assert run().spend["cached"] == 3
    assert [batch.prompts for batch in server.batches] == [["[[a]]", "[[b]]"], ["[[c]]"]]


def test_a_batch_that_is_no_longer_needed_is_not_awaited_but_is_kept(suite, server, run):
    suite.sheet(ROWS[0])
    server.holds = lambda batch: batch.id == "batch_0"
    stop_while_waiting(run, server)
    suite.sheet(ROWS[1])
    assert run().summary["passed"] == 1 and len(ledger(suite)) == 1
    server.holds = lambda batch: False
    run()
    suite.sheet(*ROWS[:2])
    assert not ledger(suite) and run().spend["cached"] == 2


def test_no_cache_resumes_both_rounds_and_then_asks_afresh(suite, server, run):
    suite.sheet(JUDGED)
    server.holds, judging = lambda batch: batch.id == "batch_1", threading.Event()
    server.before_look = lambda: judging.set() if len(server.batches) == 2 else None
    kill_when(judging, suite, *command(server), "--no-cache")
    server.holds = lambda batch: False
    assert run(no_cache=True).summary["passed"] == 1 and len(server.batches) == 2
    assert run(no_cache=True).spend["cached"] == 0 and len(server.batches) == 4


@pytest.mark.parametrize(("second", "status"), [('{"score": 5}', "pass"), ("hm", "error")])
def test_an_unreadable_verdict_is_asked_for_once_more(suite, server, run, second, status):
    suite.sheet(JUDGED)
    verdicts = iter(["well", second])
    server.answer = lambda seen: next(verdicts) if seen.model == "judge" else marked(seen)
    assert run().spend["judge_calls"] == 2
    assert suite.statuses() == {"j": status} and len(server.batches) == 3


def test_max_calls_covers_both_rounds_and_a_batch_that_is_picked_up(suite, server, run):
    suite.sheet(JUDGED, *ROWS[:2])
    stop_while_waiting(run, server, max_calls=2)
    run(max_calls=2)
    assert [len(batch.items) for batch in server.batches] == [2]
    assert suite.statuses() == {"j": "error", "a": "pass", "b": "error"}
    assert all("budget_exceeded" in suite.results()[name]["reason"] for name in "jb")


def test_the_dry_run_and_the_budget_count_the_discount(suite, server, run):
    suite.sheet(*ROWS)
    full = suite("run", *server.flags("openai:m"), "--dry-run", "--json").json["cost"]
    half = suite(*command(server), "--dry-run", "--json").json["cost"]
    assert half == pytest.approx(full / 2) and not server.batches
    summary = run(budget=half * 0.8).summary
    assert (summary["passed"], summary["errors"]) == (3, 1)


def test_a_lower_budget_takes_what_was_paid_for_and_sends_no_more(suite, server, run):
    suite.sheet(f"long,[[a]]{'.' * 9000},a,exact_match,x,")
    stop_while_waiting(run, server)
    suite.sheet(f"long,[[a]]{'.' * 9000},a,exact_match,x,", ROWS[1])
    run(budget=0.006)  # enough for the short one alone
    assert suite.statuses() == {"long": "pass", "b": "error"} and len(server.batches) == 1


@pytest.mark.parametrize(("limit", "value"), [("most_requests", 3), ("most_bytes", 1700)])
def test_it_splits_at_the_limits(suite, server, run, monkeypatch, limit, value):
    monkeypatch.setattr(f"evalsheet.models.batches.openai.OpenAIBatches.{limit}", value)
    suite.sheet(*ROWS)
    assert run().summary["passed"] == 4
    assert [len(batch.items) for batch in server.batches] == [3, 1]


@both
@pytest.mark.parametrize("hook", ["before_submit", "after_submit", "before_look"])
def test_a_transient_fault_leaves_one_batch(suite, server, run, provider, hook):
    suite.sheet(*ROWS)
    faults = iter([Raw("<html>") if hook == "before_look" else error(503)])
    setattr(server, hook, lambda *batch: next(faults, None))
    assert run(provider).summary["passed"] == 4 and len(server.batches) == 1


def test_a_refused_or_failed_batch_says_why_and_leaves_no_ledger_file(suite, server, run):
    suite.sheet(*ROWS)
    server.before_submit = lambda: error(429, code="insufficient_quota")
    assert "top up" in run().spend["stopped"] and not ledger(suite)
    server.before_submit = lambda: None
    server.after_submit = lambda batch: setattr(batch, "refusal", "Too many tokens are queued")
    assert all("Too many tokens" in result.reason for result in run().results)
    assert not ledger(suite)


def test_a_temperature_goes_with_the_api_version_that_takes_it(suite, server, run):
    suite.sheet(ROWS[0])
    run("anthropic", temperature=0)
    [seen] = server.batches[0].items.values()
    assert (seen.body["temperature"], seen.headers["anthropic-version"]) == (0, "2023-06-01")


def test_replies_in_a_column_can_be_judged_in_a_batch(suite, server, run):
    suite.sheet("j,q,is polite,llm_rubric,hello", header="id,input,expected,assertion_type,said")
    summary = run(model="column:said", base_url=None, judge_base_url=server.url).summary
    assert summary["passed"] == 1 and len(server.batches) == 1


def test_what_cannot_be_batched_is_exit_2(suite, server):
    suite.sheet(JUDGED)
    judge = ["--judge", "chat:judge", "--judge-base-url", server.url]
    assert "chat:judge has no batch API" in suite(*command(server), *judge, code=2).err
    assert "one or the other" in suite(*command(server), "--cluster", "127.0.0.1:9", code=2).err
    suite.sheet("a,q,yes,exact_match,x,yes")
    assert "chat:m has no batch API" in suite("run", "--batch", *server.flags(), code=2).err
    assert "fake has no batch API" in suite("run", "--batch", code=2).err
    fields = {"format": 1, "target": "", "round": "", "label": "x", "sent_at": 1.0, "id": ""}
    odd_keys = json.dumps(fields | {"keys": [[]]})
    for text, said in (("{", "damaged"), (odd_keys, "damaged"), ('{"format": 2}', "later release")):
        suite.write(".evalsheet/batches/x.json", text)
        assert said in suite(*command(server), code=2).err
    assert not server.batches


def test_a_run_without_batch_does_not_pay_for_what_a_batch_will_bring(suite, server, run):
    suite.sheet(*ROWS)
    stop_while_waiting(run, server)
    with pytest.raises(evalsheet.InputError, match="would be paid for twice"):
        run(batch=False)
    assert run().summary["passed"] == 4 and len(server.batches) == 1
    assert run(batch=False).spend["cached"] == 4


def says(server, word, failing=()):
    server.answer = lambda seen: (
        marked(seen) if seen.model == "judge" else ERRORED if seen.prompt in failing else word
    )


def replies(suite):
    return [row["actual"] for row in suite.results().values()]


def accepted(server):
    return [batch.prompts for batch in server.batches if not batch.refusal]


@both
def test_a_secret_in_a_reply_fails_as_in_a_live_run_and_reaches_no_file(
    suite, server, run, provider
):
    secret = "made-up-secret-0123456789"
    suite.write(".env", f"SHOP_TOKEN={secret}\n")
    suite.sheet("a,q,it is,contains,x,", "j,r,is polite,llm_rubric,x,")
    says(server, f"it is {secret}")
    run(provider, out="batch", record="batch.jsonl")
    assert secret not in repr(server.batches[1:])  # nor the judge
    assert run(provider, out="cached").spend["calls"] == 0
    run(provider, batch=False, no_cache=True)
    server.seen.clear()
    assert suite.statuses() == {"a": "fail", "j": "fail"}
    assert suite.results() == suite.results("batch") == suite.results("cached")
    files = [path for path in suite.path.rglob("*") if path.is_file()]
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == [".env"]


def test_the_second_of_two_runs_waits_and_sends_nothing(suite, server):
    suite.sheet(*ROWS, JUDGED)
    server.holds, polled = lambda batch: True, threading.Event()
    server.before_look = polled.set
    with suite.start(*command(server)) as first:
        assert polled.wait(60)
        with suite.start(*command(server), "--json") as second:
            said = second.stderr.readline()
            server.holds = lambda batch: False
            out, _ = second.communicate(timeout=120)
    assert "waits for it" in said and (first.returncode, second.returncode) == (0, 0)
    assert (json.loads(out)["cached"], json.loads(out)["passed"]) == (6, 5)
    assert [len(batch.items) for batch in server.batches] == [5, 1] and not ledger(suite)


def test_a_refresh_that_stopped_or_partly_failed_is_finished_without_the_flag(suite, server, run):
    suite.sheet(*ROWS[:2])
    says(server, "old")
    run()
    says(server, "new", failing=["[[b]]"])
    stop_while_waiting(run, server, no_cache=True)
    with pytest.raises(evalsheet.InputError, match="paid for twice"):
        run(batch=False)
    run()
    assert replies(suite) == ["new", ""] and len(server.batches) == 2
    says(server, "new")
    run()
    assert replies(suite) == ["new", "new"] and accepted(server)[2:] == [["[[b]]"]]


def stop_at_the_judge(run, server, **settings):
    earlier = len(server.batches)
    server.before_look = lambda: error(401) if len(server.batches) > earlier + 1 else None
    assert "pick the batch up" in run(**settings).spend["stopped"]
    server.before_look = lambda: None


def test_a_refresh_takes_the_judges_new_verdict_on_a_reply_seen_long_ago(suite, server, run):
    suite.sheet(JUDGED)
    for word in ("first", "second"):
        says(server, word)
        run(no_cache=True)
    server.answer = lambda seen: '{"score": 1}' if seen.model == "judge" else "first"
    stop_at_the_judge(run, server, no_cache=True)
    run()
    assert suite.statuses() == {"j": "fail"} and len(server.batches) == 6


@pytest.mark.parametrize("batch", [True, False])
def test_a_batch_that_predates_a_refresh_answers_only_the_other_cases(suite, server, run, batch):
    suite.sheet(*ROWS[:3])
    stop_while_waiting(run, server)
    server.batches[0].answers = dict.fromkeys(server.batches[0].items, "old")
    failure = ERRORED if batch else error(400)
    server.answer = lambda seen: failure if seen.prompt == "[[b]]" else "new"
    suite.sheet(*ROWS[:2])
    run(no_cache=True, batch=batch)
    server.seen.clear()
    assert replies(suite) == ["new", ""]
    says(server, "new")
    suite.sheet(*ROWS[:3])
    run()
    assert replies(suite) == ["new", "new", "old"] and accepted(server)[-1] == ["[[b]]"]
    assert not ledger(suite)


@pytest.mark.parametrize("was_a_refresh", [False, True])
def test_a_refresh_does_not_pick_up_replies_that_were_graded(suite, server, run, was_a_refresh):
    suite.sheet(JUDGED)
    says(server, "old")
    stop_at_the_judge(run, server, no_cache=was_a_refresh)
    if was_a_refresh:  # and a live run finishes it
        suite.sheet("j,[[fine]],old,exact_match,x,")
        assert run(batch=False).summary["passed"] == 1
    says(server, "new")
    run(no_cache=True)
    assert replies(suite) == ["new"]


def test_a_failure_that_was_reported_is_not_picked_up_again(suite, server, run):
    suite.sheet(JUDGED, ROWS[0])
    says(server, "a", failing=["[[a]]"])
    stop_at_the_judge(run, server)
    says(server, "a")
    assert run().summary["passed"] == 2 and accepted(server)[2:] == [["[[a]]"]]


def test_an_input_file_has_an_expiry_and_is_deleted_once_it_is_not_needed(suite, server, run):
    suite.sheet(*ROWS)
    server.before_submit = lambda: error(400)
    assert run().spend["stopped"] and server.deleted == {"file-0"}
    faults = iter([error(503)])  # the batch may exist, so its file is left to expire
    server.before_submit = lambda: next(faults, None)
    server.before_look = lambda: error(401) if server.batches else None
    assert run().spend["stopped"] and server.deleted == {"file-0"}
    server.before_look = lambda: None
    assert run().summary["passed"] == 4 and server.deleted == {"file-0", "file-2"}
    assert list(server.expiries.values()) == [3 * 24 * 3600] * 3

    server.takes_expiry, server.on_delete = False, lambda: error(403)
    assert run(no_cache=True).summary["passed"] == 4 and "file-3" in server.deleted


def test_too_many_queued_tokens_give_smaller_batches_one_after_another(suite, server, run):
    names = "abcdefgh"
    suite.sheet(*(f"{name},[[{name}]],{name},exact_match,x," for name in names))
    server.queue_limit = 3
    server.before_look = lambda: error(401) if len(accepted(server)) == 2 else None
    assert run(max_calls=8).summary["passed"] == 2
    server.before_look = lambda: None
    resumed = run(max_calls=8)
    assert (resumed.summary["passed"], resumed.spend["calls"]) == (8, 6)
    assert [len(batch.items) for batch in server.batches] == [8, 4, 2, 2, 2, 2]
    assert sorted(p for prompts in accepted(server) for p in prompts) == [f"[[{n}]]" for n in names]
    assert server.deleted == set(server.files) and not ledger(suite)


def test_a_request_that_never_fits_the_queue_is_that_cases_error(suite, server, run):
    suite.sheet(f"huge,{'.' * 5000},a,exact_match,x,", *ROWS)
    server.never_fits = lambda prompt: len(prompt) > 1000
    assert run().summary["passed"] == 4
    assert "Enqueued token limit" in suite.results()["huge"]["reason"]
    server.batches.clear()
    server.queue_limit = 0  # others have filled the queue
    suite.sheet(*(f"c{n},{n},x,exact_match,x," for n in range(100, 164)))
    assert run().summary["errors"] == 64 and len(server.batches) == 7 and not ledger(suite)


def test_a_missing_recording_beside_a_batched_judge_sends_nothing(suite, server, run):
    suite.sheet("j,q,is polite,llm_rubric,x,hello", "gap,r,is polite,llm_rubric,x,")
    with pytest.raises(evalsheet.InputError, match="no reply for gap"):
        run(model="fake", base_url=None, judge_base_url=server.url)
    assert not server.batches


def cut_off(provider, text):
    if provider == "anthropic":
        return Raw(success("/messages", text) | {"stop_reason": "max_tokens"})
    ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return Raw(success("/responses", text) | ending)


def invalid(message, **fields):
    return error(400, message, type="invalid_request_error", **fields)


@both
def test_cut_off_filtered_and_rejected_requests_end_as_in_a_live_run(suite, server, run, provider):
    answers = {
        "fine": "ok",
        "half": cut_off(provider, "ok"),
        "nothing": cut_off(provider, ""),
        "filtered": invalid("blocked", code="content_filter"),
        "rejected": invalid("malformed"),
    }
    suite.sheet(*(f"{name},{name},rude,not_contains,x," for name in answers))
    server.answer = lambda seen: answers[seen.prompt]
    batched = run(provider, out="batch").spend
    live = run(provider, batch=False, no_cache=True, workers=1).spend
    server.seen.clear()
    assert list(suite.statuses().values()) == ["pass", "fail", "error", "fail", "error"]
    assert suite.results("batch") == suite.results() and batched["calls"] == live["calls"] == 5
    assert batched["cost"] == pytest.approx(live["cost"] / 2)


@both
def test_a_setting_that_every_request_is_denied_for_stops_the_run(suite, server, run, provider):
    suite.sheet(*ROWS)
    server.answer = lambda seen: invalid("temperature is not supported")
    batched = run(provider).spend["stopped"]
    assert "temperature" in batched and batched == run(provider, batch=False).spend["stopped"]
    server.seen.clear()
    assert not ledger(suite)


def test_a_judge_loses_its_schema_and_gets_more_tokens_as_in_a_live_run(suite, server, run, caplog):
    def answer(seen):
        if "text" in seen.body:
            return invalid("json_schema is unavailable")
        thinks = seen.model == "judge" and seen.body["max_output_tokens"] < 8192
        return cut_off("openai", "") if thinks else marked(seen)

    suite.sheet(JUDGED)
    server.answer = answer
    server.before_look = lambda: error(401) if len(server.batches) == 4 else None
    assert run().spend["stopped"] and "refuses a JSON schema" in caplog.text
    server.before_look = lambda: None
    assert run().summary["passed"] == 1
    # The resumed run repeats only the refused request, which is free.
    sent = [seen.body for batch in server.batches[1:] for seen in batch.items.values()]
    assert ["text" in body for body in sent] == [True, False, False, True]
    assert run().spend["cached"] == 2 and not ledger(suite)
