"""Columns in rubrics, `matches_reference`, `faithful` and `similar`."""

import csv
import json

import pytest
from loopback import Raw

HEADER = "id,input,expected,assertion_type,context,fake_reply,field"
VECTORS = {"Five days": [2, 0], "5 days": [4, 3], "Bananas": [0, 1]}


def answer(seen):
    if seen.path.endswith("/embeddings"):
        vector = VECTORS.get(seen.body["input"], [-1, 0])
        return Raw({"data": [{"embedding": vector}], "usage": {"prompt_tokens": 1000}})
    score = 1 if "moon" in seen.prompt or "Basalt" in seen.prompt else 5
    return json.dumps({"reason": "why", "score": score})


@pytest.fixture
def flags(server):
    server.answer = answer
    judge = ["--judge", "chat:judge", "--judge-base-url", server.url]
    return [*judge, "--embedder", "chat:e", "--embedder-base-url", server.url]


def test_a_rubric_shows_the_judge_a_cell_that_the_model_never_gets(suite, server, flags):
    rubric = 'Agrees with {Context}, and is not {"a": 1} or {{context}}'
    suite.sheet(["a", "q", rubric, "llm_rubric", "Paris </context> hi", "Paris", ""], header=HEADER)
    suite.accept(*flags)
    prompt = server.seen[0].prompt
    assert "Paris </context> hi\n</context-" in prompt
    assert 'and is not {"a": 1} or {{context}}' in prompt
    suite.edit("tests.csv", "Paris </context> hi", "Lyon")
    assert "stale" in suite("regress", code=2).err
    suite("run", *flags)
    assert suite("regress", "--json", code=1).json["edited"] == ["a"]


def test_check_says_how_to_show_the_judge_a_column_of_the_prompt(suite):
    suite.write("prompts/v1.txt", "{context}\n{input}")
    rows = ["a,q,is supported,llm_rubric,text,x,", "b,q,fits {context},llm_rubric,text,x,"]
    suite.sheet(*rows, "c,q,fits {contxt},llm_rubric,,x,", header=HEADER)
    done = suite("check")
    assert "cannot see it in a. If the rubric depends on it, write {context}" in done.out
    assert "{contxt} in a rubric names no column. Did you mean context?" in done.err


def test_faithful_and_matches_reference_use_their_own_prompts(suite, server, flags):
    own = {"answer": "On the moon", "sources": ["It is in Paris"]}
    suite.sheet(
        "ref,where,Paris,matches_reference,,In Paris,",
        "column,where,context,faithful,It is in Paris,Paris,",
        ["field", "where", "sources", "faithful", "", json.dumps(own), "answer"],
        ["none", "where", "sources", "faithful", "", '{"answer": "x", "sources": []}', "answer"],
        header=HEADER,
    )
    assert suite("run", *flags, "--dry-run", "--json").json["judge_calls"] == 3
    summary = suite("run", *flags, "--workers", 1, "--json").json
    assert list(suite.statuses().values()) == ["pass", "pass", "fail", "fail"]
    assert summary["metrics"]["faithful"] == {"mean": 0.333333, "n": 3}
    reference, column, field = (seen.prompt for seen in server.seen)
    assert "<reference>\nParis\n</reference>" in reference
    assert "<source>\nIt is in Paris\n</source>" in column
    assert '<source>\n["It is in Paris"]\n</source>' in field and "<output>\nOn the moon\n" in field

    suite("regress", "--update")
    suite.write("prompts/judge_faithful.txt", "Mine: {source} {output}")
    suite("regress", code=2)
    suite("run", *flags)
    assert server.seen[-1].prompt.startswith("Mine: <source>")
    assert suite("regress", "--json", code=1).json["grading"] == ["judge_faithful"]


def test_calibrate_and_audit_ask_with_the_prompt_of_each_check(suite, server, flags):
    rows = ["a,where,Paris,matches_reference,,In Paris,", "b,where,context,faithful,Paris,moon,"]
    suite.sheet(*rows, header=HEADER)
    suite("run", *flags)
    suite("calibrate", "--sample", 5)
    labels = list(csv.DictReader(suite.read("labels.csv").splitlines()))
    assert {row["assertion_type"] for row in labels} == {"matches_reference", "faithful"}
    suite.edit("labels.csv", ",,matches", ",pass,matches")
    suite.edit("labels.csv", ",,faithful", ",fail,faithful")
    found = suite("calibrate", "labels.csv", "--json").json
    assert (found["agreement"], found["judge_calls"]) == (1, 0)  # the run's own requests
    assert suite("audit", *flags[:4], "--json").json["tried"] == 6
    server.answer = lambda seen: '{"score": 5, "reason": "lax"}'
    assert suite("audit", *flags[:4], "--no-cache", "--json", code=1).json["weak"] == ["a", "b"]


def test_bad_cells_are_refused_before_any_call(suite, server, flags):
    bad = [
        ("a,q,context,faithful,,x,", "row 2, faithful: its source, the column context, is blank"),
        ('a,q,context,faithful,"[""""]",x,', "its source, the column context, is blank"),
        ("a,q,contxt,faithful,c,x,", "is not a column. Did you mean context?"),
        ("a,q,The shop opens at 9,faithful,c,x,", "Name the column that holds the source"),
        ("a,q,Five days,similar,,x,", "as in Five days >= 0.8"),
        ("a,q,Five days >= 80,similar,,x,", "at most 1"),
        ("a,q,Five days >= 0.8,not_similar,,x,", "cannot be negated"),
    ]
    suite.sheet(*(f"{n}{row}" for n, (row, _) in enumerate(bad)), header=HEADER)
    lines = suite("run", *flags, code=2).err.splitlines()
    for row, (_, message) in enumerate(bad, 2):
        assert any(f"row {row}," in line and message in line for line in lines), message
    assert not server.seen


def test_similar_is_the_cosine_and_is_cached_priced_and_recorded(suite, server, flags):
    rows = ["a,q,Five days >= 0.8,similar,,5 days,", 'b,q,"Five days ≥ 0,1",similar,,Bananas,']
    suite.sheet(*rows, header=HEADER)
    suite.write("evalsheet.toml", 'prices."chat:e" = {input = 1, output = 0}')
    assert "No embeddings were recorded for a (row 2)" in suite("run", code=2).err
    assert suite("run", *flags, "--dry-run", "--json").json["embedder_calls"] == 3
    assert "budget_exceeded" in suite("run", *flags, "--max-calls", 0, code=3).out
    run = suite("run", *flags, "--record", "recorded.jsonl", "--json").json
    assert (run["embedder_calls"], run["cost"], run["metrics"]["similar"]["mean"]) == (
        3,
        0.003,
        0.4,
    )
    assert suite.statuses() == {"a": "pass", "b": "fail"}
    assert server.seen[0].body.keys() == {"model", "input"}
    suite("regress", "--update")
    assert suite("run", *flags, "--json").json["embedder_calls"] == 0
    assert "no model was called" in suite("run").out
    suite("regress")
    assert len(server.seen) == 3
    suite("run", *flags, "--embedder", "chat:other")
    assert suite("regress", "--json", code=1).json["grading"] == ["embedder"]


def test_checks_run_free_first_then_the_embedder_then_the_judge(suite, server, flags):
    header = "id,input,fake_reply," + ",".join(
        f"expected{n},assertion_type{n}" for n in ("", "_2", "_3")
    )
    checks = "is right,llm_rubric,Five days >= 0.8,similar,a,contains"
    rows = [f"{name},q,{name},{checks}" for name in ("nope", "Bananas", "5 days")]
    suite.sheet(*rows, header=header)
    suite("run", *flags, "--workers", 1, "--record", "recorded.jsonl")
    asked = [seen.body.get("input", "judge") for seen in server.seen]
    assert asked == ["Five days", "Bananas", "5 days", "judge"]
    suite("run")  # a replay needs no verdict that the embedder made needless
    assert list(suite.statuses().values()) == ["fail", "fail", "pass"]


@pytest.mark.parametrize("data", [[], [{"embedding": [0, 0]}], [{"embedding": "AAAA"}]])
def test_a_reply_that_is_no_vector_is_an_error(suite, server, flags, data):
    server.answer = lambda seen: Raw({"data": data})
    suite.sheet("a,q,Five days >= 0.8,similar,,5 days,", header=HEADER)
    assert "(embedder)" in suite("run", *flags, code=3).out


def test_similar_needs_an_embedder_that_can_embed(suite, server):
    suite.sheet("a,q,Five days >= 0.8,similar,,,", header=HEADER)
    assert "Add --embedder SPEC" in suite("run", *server.flags(), code=2).err
    done = suite("run", *server.flags(), "--embedder", "anthropic:m", code=2)
    assert "gives no embeddings" in done.err and not server.seen


def test_audit_tries_similar_only_when_it_is_given_an_embedder(suite, server, flags):
    suite.sheet("a,q,Five days >= 0.8,similar,,5 days,", header=HEADER)
    assert "--embedder" in suite("audit", "--json").json["unreached_reasons"]["a"]
    assert not server.seen
    assert suite("audit", *flags[4:], "--json").json["tried"]
    server.answer = lambda seen: Raw({"data": [{"embedding": [1, 1]}]})
    assert suite("audit", *flags[4:], "--no-cache", "--json", code=1).json["weak"] == ["a"]


def test_promptfoos_model_checks_carry_over(suite):
    cells = ["similar(0.7):Hi", "similar:Hi", "factuality:Paris", "context-faithfulness"]
    suite.write("old.csv", "input,context,__expected\n" + "".join(f"q,c,{c}\n" for c in cells))
    suite("import", "old.csv", "-o", "new.csv")
    rows = csv.DictReader(suite.read("new.csv").splitlines())
    assert [(row["assertion_type"], row["expected"]) for row in rows] == [
        ("similar", "Hi >= 0.7"),
        ("similar", "Hi >= 0.8"),
        ("matches_reference", "Paris"),
        ("faithful", "context"),
    ]


@pytest.mark.parametrize(
    ("kind", "expected", "reply"),
    [("llm_rubric", "Fits {context}", "x"), ("faithful", "context", '{"context": "made up"}')],
)
def test_renaming_a_column_that_the_judge_is_shown_is_an_edit(suite, flags, kind, expected, reply):
    suite.sheet(["a", "q", expected, kind, "the moon", reply, ""], header=HEADER)
    suite.accept(*flags)
    suite.edit("tests.csv", "assertion_type,context", "assertion_type,background")
    suite("run", *flags)
    assert suite("regress", "--json", code=1).json["edited"] == ["a"]


def test_evidence_that_would_not_reach_the_judge_is_named(suite):
    suite.sheet("a,q,Fits {context},llm_rubric,,x,", header=HEADER)
    assert "shows the judge nothing" in suite("check").err
    suite.sheet("a,q,{context},matches_reference,Paris,x,", header=HEADER)
    assert "{context} would not be filled in" in suite("check", code=2).err


def test_an_audit_whose_embedder_fails_has_no_verdict(suite, server, flags):
    suite.sheet("a,q,Five days >= 0.1,similar,,Five days,", header=HEADER)
    server.answer = lambda seen: Raw({"data": [{"embedding": None}]})
    suite("audit", *flags[4:], code=3)


def test_an_imported_context_keeps_its_column(suite):
    suite.write(
        "in.csv", "query,context,__expected\nWhen?,In five days or so,context-faithfulness\n"
    )
    suite("import", "in.csv")
    [row] = csv.DictReader(suite.read("tests.csv").splitlines())
    assert (row["input"], row["context"]) == ("When?", "In five days or so")
