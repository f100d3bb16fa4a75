"""`evalsheet import promptfooconfig.yaml`, against what promptfoo 0.126 itself sent and decided."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import pytest

CONFIGS = Path(__file__).parent / "promptfoo"
SIMPLE = "prompts: ['Say {{word}}']\nproviders: [openai:chat:small]\n"


def echo(seen):
    """The model of both tools. It repeats all messages, or the last if asked for JSON."""
    texts = [message["content"] for message in seen.body["messages"]]
    return texts[-1] if "JSON" in texts[0] else " ".join(texts).strip()


def in_order(items):
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))


def imported(suite, config):
    suite.write("promptfooconfig.yaml", config)
    report = suite("import", "promptfooconfig.yaml", "--json").json
    with (suite / "tests.csv").open(encoding="utf-8-sig", newline="") as file:
        return report, list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["inline", "chat", "table", "logic", "modular"])
def test_the_requests_and_verdicts_are_promptfoos(suite, server, name):
    shutil.copytree(CONFIGS / name, suite.path, dirs_exist_ok=True)
    assert suite("import", "promptfooconfig.yaml", "--json").json["not_imported"] == []
    server.answer, verdicts = echo, []
    settings = tomllib.loads(suite.read("evalsheet.toml"))
    for variant in settings.get("variants", {"": settings}).values():
        keys = variant | {"model": "chat:" + variant["model"].partition(":")[2]}
        keys["base_url"] = server.url
        suite.write("evalsheet.toml", "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()))
        suite("run")
        verdicts += [[row["actual"], row["status"] == "pass"] for row in suite.results().values()]
    theirs = json.loads((CONFIGS / name / "measured.json").read_text())
    assert in_order(seen.body for seen in server.seen) == in_order(theirs["requests"])
    assert in_order(verdicts) == in_order(theirs["verdicts"])


def test_run_and_matrix_work_straight_after(suite, server):
    providers = [
        {"id": "openai:chat:a", "config": {"apiBaseUrl": server.url, "seed": 1}},
        {"id": "openai:chat:o3", "config": {"apiBaseUrl": server.url, "apiKey": "sk-hidden"}},
    ]
    default = {"assert": [{"type": "not-contains", "value": "no"}]}
    tests = [{"vars": {"word": "hi"}, "assert": [{"type": "equals", "value": "ok"}]}]
    config = {"prompts": "Say {{word}}", "providers": providers, "tests": tests}
    report, rows = imported(suite, json.dumps(config | {"defaultTest": default}))
    assert [row["eval_applies_to"] for row in rows] == ["", "all"]
    assert "sk-hidden" not in json.dumps(report) + suite.read("evalsheet.toml")
    assert "1/1" in suite("run").text
    suite("matrix")
    sent = {s.model: (s.body.get("temperature"), s.body.get("seed")) for s in server.seen}
    assert sent == {"a": (0, 1), "o3": (None, None)}


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ("assert: [{type: contains, value: hi}, {type: javascript, value: 'false'}]", "javascript"),
        ("assert: [{type: contains, value: hi}, {type: made-up}]", "made-up"),
        ("assert: [{type: contains, value: hi, transform: output.trim()}]", "transform"),
        ("assert: [{type: contains, value: hi}], options: {transform: output.x}", "transform"),
        ("assert: [{type: contains, value: hi}], options: {transformVars: x}", "transformVars"),
        ("assert: [{type: contains, value: hi}], threshold: 0.5", "threshold"),
    ],
)
def test_a_case_that_lost_something_is_listed_and_cannot_pass(suite, more, named):
    whole = "{vars: {word: ho}, assert: [{type: contains, value: ho}]}"
    config = f"{SIMPLE}tests: [{{vars: {{word: hi}}, {more}}}, {whole}]"
    report, rows = imported(suite, config)
    assert {loss["place"] for loss in report["not_imported"]} == {"test 1"}
    assert named in rows[0]["note_not_imported"]
    suite("run", "--model", "column:input")
    assert [row["input"] for row in suite.results().values() if row["status"] == "pass"] == ["ho"]


def test_a_providers_transform_reaches_every_case(suite):
    config = "prompts: ['{{a}}']\nproviders: [{id: 'openai:m', transform: output.x}]\n"
    _, [row] = imported(suite, config + "tests: [{vars: {a: b}, assert: [{type: is-json}]}]")
    assert row["assertion_type"] == "review"
    assert "output.x" in row["note_not_imported"]


def test_code_is_listed_and_never_run(suite):
    suite.write("make.py", "open('ran', 'w')")
    report, [row] = imported(suite, "prompts: [file://make.py:f]\ntests: [{vars: {a: b}}]")
    assert "never run" in report["not_imported"][0]["why"]
    assert row["skip"]
    assert not (suite / "ran").exists()


@pytest.mark.parametrize("name", ["tests.csv", "evalsheet.toml", "prompts/v1.j2"])
def test_no_file_is_overwritten(suite, name):
    suite.write(name, "# mine")
    suite.write("c.yaml", SIMPLE + "tests: [{vars: {word: hi}}]")
    before = sorted(suite.path.rglob("*"))
    assert f"would overwrite {name}" in suite("import", "c.yaml", code=2).err
    suite("import", "c.yaml", "--force", code=2)
    assert (suite.read(name), sorted(suite.path.rglob("*"))) == ("# mine", before)
    suite("import", "c.yaml", "--suite", "new")
    assert (suite / "new" / name).exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("- a", "must be `key: value`"),
        ("name: x", "not a promptfoo config"),
        ("tests: [", "not YAML"),
        ("tests: file://gone.csv", "names no file"),
        ("tests: [{vars: [1]}]", "test 1, vars"),
        ("tests: [{assert: [{$ref: '#/no'}]}]", "leads nowhere"),
        ("tests: file://make.js", "never run"),
        ("evaluateOptions: {repeat: often}", "whole number"),
    ],
)
def test_a_bad_config_is_refused(suite, config, message):
    suite.write("c.yaml", config)
    assert message in suite("import", "c.yaml", code=2).err
    assert not (suite / "tests.csv").exists()


@pytest.mark.parametrize(
    ("provider", "temperature", "max_tokens"),
    [
        ("anthropic:messages:claude-haiku-4-5", 0, 1024),
        ("anthropic:messages:claude-opus-4-7", None, 1024),
        ("anthropic:messages:claude-haiku-5-5", None, 2048),
        ("openai:gpt-5-mini", None, 1024),
    ],
)
def test_a_models_defaults_are_written_out(suite, provider, temperature, max_tokens):
    imported(suite, f"providers: ['{provider}']\ntests: [{{vars: {{prompt: hi}}}}]")
    keys = tomllib.loads(suite.read("evalsheet.toml"))
    assert (keys.get("temperature"), keys["max_tokens"]) == (temperature, max_tokens)


def test_a_prefix_is_sent_and_a_whole_list_is_warned_of(suite, server):
    default = "defaultTest: {options: {prefix: 'Now: ', disableVarExpansion: true}}\n"
    suite.write("c.yaml", SIMPLE + default + "tests: [{vars: {word: [a, b]}}]")
    assert "word is sent as JSON" in suite("import", "c.yaml").err
    suite("run", *server.flags())
    assert [seen.prompt for seen in server.seen] == ['Now: Say ["a","b"]']


def test_a_gateway_is_kept_and_a_number_joins_a_text(suite, server):
    suite.env["OPENAI_BASE_URL"] = server.url
    imported(
        suite,
        """prompts: ['{{q}} {{ "n=" + n + "+" }}']\n"""
        "providers: [{id: 'openai:small', config: {seed: 1}}]\n"
        "tests: [{vars: {q: Is it open?, n: 1}, assert: [{type: contains, value: ok}]}]\n",
    )
    assert tomllib.loads(suite.read("evalsheet.toml"))["base_url"] == server.url
    suite("run")
    assert server.seen[0].prompt == "Is it open? n=1+"
