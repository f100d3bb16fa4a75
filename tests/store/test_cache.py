"""Never pay twice."""

import json
import resource
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import PureWindowsPath

import pytest
from loopback import error, marked

from evalsheet.core.text import digest
from evalsheet.store.cache import sqlite_uri

ROWS = [f"c{n},[[{n}]],{n},exact_match" for n in range(5)]
CACHE = ".evalsheet/cache.sqlite"


def calls(suite, *flags, **options):
    return suite("run", "--json", *flags, **options).json["calls"]


def test_a_second_run_an_edited_check_and_a_new_key_are_free(suite, server):
    suite.sheet(*ROWS)
    flags = [*server.flags(), "--api-key-env", "MY_KEY"]
    assert calls(suite, *flags, env={"MY_KEY": "first"}) == 5
    suite.edit("tests.csv", "4,exact_match", "5,contains")
    assert "0 calls, 5 from the cache, $0.00" in suite("run", *flags, env={"MY_KEY": "next"}).out
    assert len(server.seen) == 5 and suite.statuses()["c4"] == "fail"


def test_any_other_request_is_a_miss(suite, server):
    suite.sheet(ROWS[0])
    suite.write("system.txt", "Be brief")
    suite.write("tools.json", '[{"name": "add"}]')
    for flags in (
        [],
        ["--model", "chat:other"],
        ["--model", "ollama:m"],
        ["--base-url", f"{server.origin}/v2"],
        ["--max-tokens", 5],
        ["--temperature", 0],
        ["--system", "system.txt"],
        ["--tools", "tools.json"],
        ["--repeat", 2],
    ):
        assert calls(suite, *server.flags(), *flags) == 1, flags


def test_the_stored_format_is_stable(suite, server):
    assert digest({"b": [1, 0.5, None], "a": "ż"}) == "acc11e3723c9fed164f1f1524695a117"
    suite.sheet(ROWS[0])
    (suite / ".evalsheet").mkdir()
    key = digest([["chat", server.url, "m"], "", "[[0]]", [1024, None, 0], [None, None]])
    with closing(sqlite3.connect(suite / CACHE, isolation_level=None)) as db:
        db.executescript(
            "CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT); PRAGMA user_version = 1"
        )
        db.execute(
            "INSERT INTO replies VALUES (?, ?)", (key, '["0", "", "complete", [1, 1, 0, 0], 0.5]')
        )
    assert calls(suite, *server.flags()) == 0 and suite.statuses() == {"c0": "pass"}


def test_errors_are_not_stored_and_no_cache_replaces_what_is(suite, server):
    suite.sheet("a,q,new,exact_match")
    for answer, flags, code, status in (
        (error(400), [], 3, "error"),
        ("old", [], 0, "fail"),
        ("new", [], 0, "fail"),
        ("new", ["--no-cache"], 0, "pass"),
        ("newer", [], 0, "pass"),
    ):
        server.answer = lambda seen, answer=answer: answer
        suite("run", *server.flags(), *flags, code=code)
        assert suite.statuses() == {"a": status}


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_equal_requests_in_flight_are_sent_once(suite, server, flags):
    suite.sheet(*(f"c{n},same,ok,exact_match" for n in range(30)))
    server.answer = lambda seen: time.sleep(0.2) or "ok"
    assert calls(suite, *server.flags(), *flags) == len(server.seen) == 1


def test_two_runs_share_a_cache(suite, server):
    suite.sheet(*(f"c{n},[[{n}]],{n},exact_match" for n in range(200)))
    runs = [suite.start("run", *server.flags(f"chat:{name}"), "--out", name) for name in "ab"]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0), ("", 0)]
    assert [calls(suite, *server.flags(f"chat:{name}")) for name in "ab"] == [0, 0]


@pytest.mark.parametrize("keep", [0, 4096])
def test_a_damaged_cache_is_a_warning_and_is_replaced(suite, server, keep):
    suite.sheet(*ROWS)
    suite("run", *server.flags())
    stored = (suite / CACHE).read_bytes()
    suite.write(CACHE, stored[:keep] + b"\xff" * (len(stored) - keep))
    assert "damaged" in suite("run", *server.flags()).err
    assert calls(suite, *server.flags()) == 0


@pytest.mark.parametrize("block", ["folder", "file", "later format"])
def test_a_cache_that_cannot_be_written_is_a_warning(suite, server, block):
    suite.sheet(*ROWS)
    if block == "file":
        suite.write(".evalsheet", "in the way")
    elif block == "folder":
        (suite / CACHE).mkdir(parents=True)
    else:
        (suite / ".evalsheet").mkdir()
        with closing(sqlite3.connect(suite / CACHE)) as db:
            db.execute("PRAGMA user_version = 2")
    done = suite("run", *server.flags())
    assert "warning" in done.err and "5/5" in done.out


def test_results_that_cannot_be_replaced_lose_no_reply(suite, server):
    def answer(seen):  # a folder in its place is what a lock is on Windows, even to root
        (suite / "results/results.csv").mkdir(parents=True, exist_ok=True)
        return marked(seen)

    suite.sheet(*ROWS)
    server.answer = answer
    assert "Close any program" in suite("run", *server.flags(), code=3).err
    assert [path.name for path in (suite / "results").iterdir()] == ["results.csv"]
    (suite / "results/results.csv").rmdir()
    assert calls(suite, *server.flags()) == 0


def test_a_full_disk_stops_the_spending_and_keeps_what_fits(suite, server):
    suite.sheet(*(f"c{n},[[{n}]],{n},contains" for n in range(300)))
    server.answer = lambda seen: marked(seen) + " filler" * 200
    small_files = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    run = suite.start("run", *server.flags(), preexec_fn=small_files)
    assert "Make room" in "".join(run.communicate()) and run.returncode == 3
    assert 0 < len(server.seen) < 300 and not list(suite.path.rglob("*.tmp"))
    suite("run", *server.flags())
    assert len(server.seen) <= 300 + 8  # at most the calls in flight


def test_repeats(suite, server):
    header = "id,input,expected,assertion_type,critical"
    suite.sheet(
        "most,2,ok,exact_match,", "half,1,ok,exact_match,", "all,2!,ok,exact_match,x", header=header
    )
    server.answer = lambda seen: (
        "ok"
        if [s.prompt for s in server.seen].count(seen.prompt) <= int(seen.prompt[0]) + 1
        else "no"
    )
    done = suite("run", *server.flags(), "--repeat", 4, "--workers", 1, code=1)
    assert "FLAKY  most (3/4), half (2/4), all (3/4)" in done.out
    rows = [
        (row["status"], row["actual"], row["passes"], row["runs"])
        for row in suite.results().values()
    ]
    assert rows == [("pass", "ok", "3", "4"), ("fail", "no", "2", "4"), ("fail", "no", "3", "4")]


def test_a_refresh_that_is_cut_short_is_finished_by_the_next_run(suite, server):
    suite.sheet(
        *(f"c{n},q{n},new,exact_match" for n in range(4)), "judged,[[same]],Is new,llm_rubric"
    )
    flags = [*server.flags(), "--judge", "chat:judge", "--workers", 1]

    def says(word, score):
        server.answer = lambda seen: (
            score if "judge" in seen.model else "same" if "same" in seen.prompt else word
        )

    says("old", "1")
    suite("run", *flags)
    suite("run", *flags, "--no-cache", "--dry-run")
    assert calls(suite, *flags) == 0
    says("new", "5")
    suite("run", *flags, "--no-cache", "--max-calls", 2, code=3)
    assert calls(suite, *flags) == 3 and set(suite.statuses().values()) == {"pass"}


def test_two_runs_at_once_pay_once(suite, server):
    suite.sheet(*ROWS)
    go = threading.Event()
    server.answer = lambda seen: go.wait(60) and marked(seen)
    with suite.start("run", *server.flags()) as first:
        while not server.seen and first.poll() is None:
            time.sleep(0.01)
        with suite.start("run", *server.flags()) as second:
            assert "waits for it" in second.stderr.readline()
            go.set()
            assert "5 from the cache" in second.communicate()[0]
    assert len(server.seen) == 5 and (first.returncode, second.returncode) == (0, 0)


def test_a_value_that_is_no_secret_is_named_and_unsetting_it_is_the_cure(suite, server):
    suite.sheet("a,[[by customer_number]],by,contains")
    for paid in (1, 0):
        assert calls(suite, *server.flags(), env={"PARTITION_KEY": "customer_number"}) == paid
        assert "PARTITION_KEY" in suite.results()["a"]["reason"]
    suite("run", *server.flags())
    assert suite.statuses() == {"a": "pass"}


def test_a_stored_reply_is_read_by_todays_rule_for_thinking(suite, server):
    suite.sheet("a,q,idiot,not_contains")
    suite("run", *server.flags())
    stripped = ["Use a", "Use a <think> tag, you idiot", "complete", None, 0.5]
    with closing(sqlite3.connect(suite / CACHE, isolation_level=None)) as db:
        db.execute("UPDATE replies SET reply = ?", (json.dumps(stripped),))
    assert calls(suite, *server.flags()) == 0 and suite.statuses() == {"a": "fail"}


def test_sqlite_takes_the_uri_of_a_windows_network_path(tmp_path):
    uri = sqlite_uri(PureWindowsPath(f"/{tmp_path}/cache.sqlite"))  # its host is our first folder
    sqlite3.connect(uri, uri=True).close()
    assert (tmp_path / "cache.sqlite").exists()
