"""The gate on cost and latency."""

import json
import shutil
import subprocess
import time

import pytest
from harness import Folder
from loopback import Raw, Server, marked, success

PRICES = """
prices."chat:m" = {input = 1, output = 1}
prices."chat:dear" = {input = 100, output = 100}
prices."chat:cheap" = {input = 0.1, output = 0.1}
prices."chat:free" = {input = 0, output = 0}
"""
ROWS = [f"c{i},[[{i}]],{i},exact_match" for i in range(4)]


def by_the_character(seen):
    """A token a character, so a longer prompt costs more."""
    return Raw(success(seen.path, marked(seen), len(seen.prompt), 95))


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def original(tmp_path_factory, server):
    folder, server.answer = Folder(tmp_path_factory.mktemp("expense")), by_the_character
    folder.write("prompts/v1.txt", "{input}\n")
    folder.sheet(*ROWS)
    settings(folder, server)
    folder.accept()
    folder.commit()
    return folder


@pytest.fixture
def accepted(original, server, tmp_path):
    server.answer = by_the_character
    return Folder(shutil.copytree(original.path, tmp_path / "suite"))


def settings(suite, server, more="", model="chat:m"):
    suite.write("evalsheet.toml", f'model = "{model}"\nbase_url = "{server.url}"\n{more}{PRICES}')


def lengthen(suite, percent):
    suite.write("prompts/v1.txt", "{input}" + "." * percent)
    suite("run")


def test_a_cached_run_costs_nothing_and_keeps_its_list_cost_and_latency(accepted):
    first = accepted("run", "--no-cache", "--json").json
    again = accepted("run", "--json").json
    assert (first["cost"], again["cost"]) == (0.0004, 0)
    assert first["list_cost"] == again["list_cost"] == 0.0004
    assert first["p95_seconds"] == again["p95_seconds"] > 0
    assert accepted.git("status", "--porcelain") == ""


def test_every_form_of_the_verdict_mentions_a_large_change(accepted, server):
    settings(accepted, server, model="chat:dear")
    accepted("run")
    said = "rose from $0.10 to $10.00 (100.0 times"
    assert said in accepted("regress", "--markdown", "note.md", "--junit", "junit.xml").out
    assert said in str(accepted("regress", "--json").json["notes"])
    accepted("report")
    assert said in accepted.read("results/report.html") and said in accepted.read("junit.xml")
    assert "100.0 times" in accepted.read("note.md")
    assert said in accepted("regress", "--update").out


def test_the_limit_on_growth(accepted):
    lengthen(accepted, 20)
    assert "cost" not in accepted("regress", "--max-cost-growth", "20").out
    out = accepted("regress", "--max-cost-growth", "19", code=1).out
    assert "+20%" in out and '--update --reason "why" --max-cost-growth 19' in out


def test_a_long_new_case_is_no_growth_and_rewrites_no_other_line(accepted):
    accepted.sheet(*ROWS, f"long,[[x]]{'.' * 900},x,exact_match")
    accepted("run")
    accepted("regress", "--max-cost-growth", "0", "--update")
    assert accepted.git("diff", "--numstat", "baseline.json").split()[:2] == ["2", "0"]


def test_a_branch_is_held_to_mains_limit_until_it_gives_a_reason(accepted, server):
    settings(accepted, server, "max_cost_growth = 10\n")
    accepted.commit()
    accepted.git("switch", "-qc", "longer")
    settings(accepted, server)
    lengthen(accepted, 50)
    accepted("regress", "--update")
    accepted("regress", "--against", "main", code=1)
    assert "say why" in accepted("regress", "--against", "main", "--update", code=2).err
    accepted("regress", "--against", "main", "--update", "--reason", "more examples")
    assert "the cost: more examples" in accepted("regress", "--against", "main").out
    lengthen(accepted, 100)
    accepted("regress", "--against", "main", code=1)


def test_a_cached_reply_is_as_slow_as_it_first_was(accepted, server):
    server.answer = lambda seen: time.sleep(0.2) or marked(seen)
    accepted("run", "--no-cache")
    accepted("run")
    out = accepted("regress", "--max-p95", "0.1", code=1).out
    assert "over --max-p95 0.1" in out and "run --no-cache" in out and "--update" not in out
    out = accepted("regress", "--max-p95", "0.1", "--update", "--reason", "slow").out
    assert "This still blocks" in out and "ACCEPTED" not in out
    accepted("regress", "--max-p95", "100")


@pytest.mark.parametrize("limit", ["--max-cost-growth", "--max-p95"])
def test_a_replay_or_results_from_elsewhere_give_no_verdict(accepted, limit):
    for journal in (accepted / ".evalsheet/runs").iterdir():
        journal.unlink()
    assert "made elsewhere" in accepted("regress", limit, "50", code=3).out
    accepted.sheet("a,x,y,exact_match,,y")
    (accepted / "baseline.json").unlink()
    accepted.accept("--model", "fake")
    done = accepted("regress", limit, "50", "--junit", "junit.xml", "--json", code=3).json
    assert done["verdict"] == "ERROR" and "no model was called" in done["reasons"][0]
    assert "<error" in accepted.read("junit.xml")


def test_a_model_with_no_price_gives_no_verdict(accepted, server):
    settings(accepted, server, model="chat:other")
    assert accepted("run", "--json").json["list_cost"] is None
    assert "cost is unknown" in accepted("regress").out
    assert 'prices."chat:other"' in accepted("regress", "--max-cost-growth", "50", code=3).out


def test_a_baseline_without_costs_gets_them_from_an_update(accepted, server):
    stored = json.loads(accepted.read("baseline.json"))
    del stored["costs"]
    accepted.write("baseline.json", json.dumps(stored))
    settings(accepted, server, "max_cost_growth = 10\n")
    accepted.commit()
    assert "baseline's cost" in accepted("regress", "--against", "main", code=3).out
    accepted("regress", "--update")
    accepted("regress", "--against", "main")


@pytest.mark.parametrize("name", ["new", "c0"])
def test_a_case_that_was_added_or_edited_is_guarded_once_it_is_accepted(accepted, name):
    def with_document(text):
        rows = {f"c{i}": f"[[{i}]],{i},exact_match," for i in range(4)}
        rows[name] = f"[[x]]{text},x,exact_match,{'.' * 900}"
        header = "id,input,expected,assertion_type,doc"
        accepted.sheet(*(f"{each},{row}" for each, row in rows.items()), header=header)
        accepted("run")

    with_document("." * 500)
    accepted("regress", "--update", "--reason", "a long case")
    accepted("regress", "--max-cost-growth", "0")
    assert accepted("regress", "--json").json["cost_change"]["cases"] == 4 + (name == "new")
    accepted.write("prompts/v1.txt", "{input}{doc}")
    accepted("run")
    accepted("regress", "--max-cost-growth", "50", code=1)


def test_a_corrected_price_is_no_growth(accepted):
    accepted.edit("evalsheet.toml", "input = 1, output = 1}", "input = 2, output = 5}")
    accepted("run")
    assert "cost" not in accepted("regress", "--max-cost-growth", "0").out


def test_a_branch_cannot_hide_a_dearer_model_behind_its_price_or_its_acceptance(accepted, server):
    accepted.git("switch", "-qc", "dearer")
    settings(accepted, server, model="chat:dear")
    accepted.edit("evalsheet.toml", "input = 100, output = 100", "input = 1, output = 1")
    accepted("run")
    accepted("regress", "--against", "main", "--update", "--reason", "a better model")
    out = accepted("regress", "--against", "main", "--max-cost-growth", "20", code=1).out
    assert "100.0 times" in out and "changes the price of chat:dear" in out
    assert "now serves" not in out


def test_a_provider_that_grows_wordy_is_not_the_branchs_doing(accepted, server):
    server.answer = lambda seen: Raw(success(seen.path, marked(seen), len(seen.prompt), 500))
    accepted("run", "--no-cache")
    out = accepted("regress", "--against", "main", "--max-cost-growth", "20").out
    assert "rose" in out and "The request has not changed" in out
    accepted("regress", "--max-cost-growth", "20", code=1)


def test_an_update_does_not_drop_the_costs_of_a_limit_unasked(accepted, server):
    settings(accepted, server, "max_cost_growth = 10\n", model="chat:dear")
    server.answer = lambda seen: Raw(success(seen.path, marked(seen)) | {"usage": None})
    accepted("run")
    assert "no token counts" in accepted("regress", code=3).out
    assert "would lose its baseline" in accepted("regress", "--update", code=2).err


def compared(suite, *flags):
    suite("run")
    found = suite("regress", "--max-cost-growth", "0", *flags, "--json").json
    return found["cost_change"]["cases"], found["notes"]


def test_rows_that_were_measured_under_another_prompt_are_left_out_after_a_merge(accepted):
    accepted.git("switch", "-qc", "rows")
    accepted.sheet(f"c0,[[0]]{'.' * 400},0,exact_match", *ROWS[1:], "new,[[x]],x,exact_match")
    accepted("run")
    accepted("regress", "--update", "--reason", "a longer case")
    accepted.git("restore", "results")
    accepted.commit()
    accepted.git("switch", "-q", "main")
    lengthen(accepted, 100)
    accepted("regress", "--update")
    accepted.commit()
    accepted.git("merge", "-q", "--no-edit", "rows")
    cases, notes = compared(accepted)
    assert cases == 3 and "The cost of c0, new is not compared" in str(notes)
    accepted("regress", "--update")
    assert compared(accepted) == (5, [])


def test_an_edit_that_is_accepted_alone_gets_its_own_tokens_and_keeps_them(accepted, server):
    accepted.sheet(f"c0,[[0]]{'.' * 400},0,exact_match", *ROWS[1:])
    accepted("run")
    accepted("regress", "--update", "--only", "c0", "--reason", "a longer case")
    assert compared(accepted) == (4, [])
    server.answer = lambda seen: Raw(success(seen.path, "no", len(seen.prompt), 95))
    accepted("run", "--no-cache")
    accepted("regress", "--update", "--reason", "all fail now")
    assert compared(accepted)[0] == 4


@pytest.fixture
def limited(accepted, server):
    """On a branch, with a limit of 20% on main, where a reply costs 100 tokens."""
    settings(accepted, server, "max_cost_growth = 20\n")
    accepted.commit()
    accepted.git("switch", "-qc", "work")
    return accepted


def accept_length(suite, percent, *flags):
    lengthen(suite, percent)
    suite("regress", "--update", *flags)
    suite.commit()


def merge_main(suite):
    with pytest.raises(subprocess.CalledProcessError):
        suite.git("merge", "-q", "--no-edit", "main")
    suite("resolve")
    suite.commit()
    suite("run")


def move_main_to(suite, server, model):
    suite.git("switch", "-q", "main")
    settings(suite, server, "max_cost_growth = 20\n", model)
    suite("run")
    suite("regress", "--update", "--reason", "another model")
    suite.commit()
    suite.git("switch", "-q", "work")


def test_an_accepted_rise_lapses_when_main_gets_cheaper(limited, server):
    accept_length(limited, 100, "--reason", "more examples")
    move_main_to(limited, server, "chat:cheap")
    merge_main(limited)
    out = limited("regress", "--against", "main", code=1).out
    assert "rose from $0.01 to $0.02" in out and "reason was for another rise" in out
    limited("regress", "--against", "main", "--update", "--reason", "still wanted")
    limited("regress", "--against", "main")
    lengthen(limited, 200)
    assert "3.0 times" in limited("regress", "--against", "main", code=1).out
    limited("regress", "--against", "main", "--update", "--reason", "yet more")
    limited("regress", "--against", "main")


def test_an_accepted_rise_outlasts_a_trim_and_covers_only_what_is_left(limited):
    accept_length(limited, 100, "--reason", "more examples")
    accept_length(limited, 300, "--reason", "yet more")
    limited("regress", "--against", "main")
    accept_length(limited, 50)
    assert "+50%" in limited("regress", "--against", "main").out
    lengthen(limited, 100)
    limited("regress", "--against", "main", code=1)


def test_small_steps_after_an_accepted_rise_do_not_add_up_unseen(limited):
    accept_length(limited, 100, "--reason", "more examples")
    accept_length(limited, 135)
    limited("regress", "--against", "main")
    accept_length(limited, 170)
    limited("regress", "--against", "main", code=1)


def test_a_move_from_a_free_model_is_accepted_at_its_cost_and_no_more(limited, server):
    move_main_to(limited, server, "chat:free")
    limited.git("merge", "-q", "main")
    settings(limited, server, "max_cost_growth = 20\n")
    accept_length(limited, 0, "--reason", "a hosted model")
    assert "it was free" in limited("regress", "--against", "main").out
    lengthen(limited, 50)
    limited("regress", "--against", "main", code=1)


def test_a_merge_keeps_the_rise_that_main_accepted(limited, server):
    accept_length(limited, 5)
    move_main_to(limited, server, "chat:dear")
    merge_main(limited)
    limited("regress", "--against", "main")
    limited("regress")
    limited("regress", "--update")
    assert json.loads(limited.read("baseline.json"))["costs"]["model"] == "chat:dear"


@pytest.mark.parametrize("against", [(), ("--against", "main")])
@pytest.mark.parametrize(("price", "model", "code"), [(0.01, "cheap", 1), (100, "dear", 0)])
def test_the_old_model_has_its_corrected_price(accepted, against, price, model, code):
    corrected = f'"chat:m" = {{input = {price}, output = {price}}}'
    accepted.edit("evalsheet.toml", '"chat:m" = {input = 1, output = 1}', corrected)
    accepted.commit()
    accepted.git("switch", "-qc", "work")
    accepted.edit("evalsheet.toml", 'model = "chat:m"', f'model = "chat:{model}"')
    accepted("run")
    accepted("regress", "--max-cost-growth", "20", *against, code=code)


def edit_every_row(suite):
    suite.sheet(*(row.replace("]],", f"]]{'.' * 100},") for row in ROWS))
    suite("run")


def test_dearer_rows_are_not_called_the_same_request(accepted):
    edit_every_row(accepted)
    out = accepted("regress", code=1).out
    assert "rose" in out and "has not changed" not in out


def test_accepting_every_row_alone_does_not_let_a_dearer_model_through(limited, server):
    settings(limited, server, "max_cost_growth = 20\n", "chat:dear")
    edit_every_row(limited)
    limited("regress", "--update", *(f"--only=c{i}" for i in range(4)), "--reason", "longer rows")
    assert "200.0 times" in limited("regress", "--against", "main", code=1).out
    assert "say why" in limited("regress", "--update", code=2).err


def test_a_rise_that_was_undone_and_accepted_again_counts_once(limited):
    for _ in range(2):
        accept_length(limited, 0)
        accept_length(limited, 100, "--reason", "more examples")
    limited("regress", "--against", "main")
    lengthen(limited, 200)
    assert "over the $0.20 that" in limited("regress", "--against", "main", code=1).out


def test_accepting_a_return_to_mains_cost_leaves_no_allowance(limited, server):
    settings(limited, server, "max_cost_growth = 20\n", "chat:cheap")
    accept_length(limited, 0, "--reason", "a cheaper model")
    settings(limited, server, "max_cost_growth = 20\n")
    accept_length(limited, 0, "--reason", "back again")
    for percent in (18, 39):  # each step is within the limit of the one before
        accept_length(limited, percent)
    assert "+39%" in limited("regress", "--against", "main", code=1).out


def test_a_prompt_that_grows_past_a_price_tier_is_priced_at_that_tier(suite, server):
    def run(tokens):
        server.answer = lambda seen: Raw(success(seen.path, marked(seen), tokens, 10))
        suite.write("prompts/v1.txt", f"{{input}} {tokens}")
        suite("run", *server.flags("anthropic:claude-haiku-5-5"))

    suite.sheet(*ROWS)
    run(95_000)
    suite("regress", "--update")
    run(105_000)
    assert "5.5 times" in suite("regress", "--max-cost-growth", 20, code=1).out
    suite("regress", "--max-cost-growth", 20, "--update", "--reason", "a longer manual")
    run(106_000)
    suite("regress", "--max-cost-growth", 20)


def test_two_rises_that_meet_in_a_merge_are_accepted_together(limited, server):
    accept_length(limited, 100, "--reason", "more examples")
    move_main_to(limited, server, "chat:dear")
    merge_main(limited)
    limited("regress", "--against", "main", code=1)
    limited("regress", "--against", "main", "--update", "--reason", "both")
    limited("regress", "--against", "main")
    limited("regress")
