"""The first release's names, flags, settings, exit codes and --json keys are all still there.

released/format-1/interface.json holds what the functions here found when run on that release, less
the parameters and defaults that its manual never showed. The frozen scripts make the other calls.
Where keys are case ids or categories, one stands for all.
test_outages.py pins the exit code of an interrupt.
"""

import inspect
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Folder
from released_suites import FROZEN, Thawed, provider

import evalsheet
from evalsheet.settings import Settings

RELEASED = json.loads((FROZEN / "interface.json").read_bytes())
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list"}


def parameters(name):
    found = inspect.signature(getattr(evalsheet, name)).parameters.values()
    return [{"name": p.name, "kind": p.kind.name, "required": p.default is p.empty} for p in found]


def flags(folder, command):
    """Each flag in the command's help, and whether it takes a value."""
    lines = re.findall(r"^  (-\S.*?)(?:  |$)", folder(*command.split(), "--help").out, re.MULTILINE)
    return {
        spelling.split()[0]: " " in line.split(", ")[-1]
        for line in lines
        for spelling in line.split(", ")
    }


def keys(value, path=""):
    """Every path in a JSON value, as `attempts[].reply.raw`, and as `path: type` unless null."""
    found = {path}
    if isinstance(value, dict):
        found = found.union(*(keys(v, f"{path}.{k}".lstrip(".")) for k, v in value.items()))
    elif value is not None:
        found.add(f"{path}: {_JSON_TYPES[type(value)]}")
    if isinstance(value, list):
        found = found.union(*(keys(item, f"{path}[]") for item in value))
    return found - {""}


def _answer(seen):
    return '{"winner": "A", "score": 5, "reason": "fine"}' if "judge" in seen.model else "No idea."


def stored_results(shop):
    shop.restore("shop-before").commit()
    shop.restore("shop").commit()
    yield "regress --against HEAD~1"
    yield "show polite"
    yield "show nothing"
    yield "report"
    yield "history"
    yield "run --dry-run"
    yield "calibrate labels.csv --min-kappa 0.9"
    yield "calibrate pairs.csv"
    yield "calibrate new.csv --sample 2"
    yield "audit --judge chat:judge"
    yield "regress --update"
    shop.edit("tests.csv", ",12,number", ",12.0,number")
    shop.edit("tests.csv", "Łódź", "?ód?")
    yield "check"
    yield "check --repair --protect"
    shop.write("rows.csv", "question,__expected\nHello,contains: Hi\nBye,javascript: true\n")
    yield "import rows.csv -o imported.csv"
    yield "init new --ci github --install-from git+https://example.invalid/evalsheet@245ea9d"


def a_worse_prompt(shop):
    shop.commit()
    yield "run --min-score 90"
    shop.write("prompts/v1.txt", "Answer this: {input}\n")
    yield "run --repeat 1 --max-calls 0"
    yield "regress --policy score"
    yield "run --repeat 1"
    yield "regress --confirm"
    yield "compare HEAD results --pairwise"
    shop.commit()
    yield "history --case hours"


def outputs(story, path):
    """The exit code and the keys of each command that the story gives, run on the frozen shop."""
    with provider() as server:
        server.answer = _answer
        shop = Thawed(path, server).restore("shop")
        ran = {line: shop(*line.split(), "--json", code=None) for line in story(shop)}
    return {line: {"exit": done.code, "keys": keys(done.json)} for line, done in ran.items()}


def test_exported_names():
    assert set(RELEASED["names"]) <= set(evalsheet.__all__)
    assert all(getattr(evalsheet, name) for name in RELEASED["names"])


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_a_released_call_still_fits(name):
    old, new = RELEASED["parameters"][name], {p["name"]: p for p in parameters(name)}
    for parameter in old:
        now = new[parameter["name"]]
        assert now["kind"] in (parameter["kind"], "POSITIONAL_OR_KEYWORD")
        assert parameter["required"] or not now["required"]
    positional = [p["name"] for p in old if p["kind"] == "POSITIONAL_OR_KEYWORD"]
    assert list(new)[: len(positional)] == positional
    added = [p for p in new.values() if p["name"] not in {each["name"] for each in old}]
    assert not [p for p in added if p["required"] and not p["kind"].startswith("VAR_")]


def test_a_program_that_uses_the_python_api(tmp_path):
    """The frozen scripts use the other attributes: of `Suite`, `Gate` and `Context`."""
    program = """
import json, assertions, evalsheet
run = evalsheet.run(".", repeat=1, only="hours")
try:
    evalsheet.run(".", workers=0)
except evalsheet.InputError as error:
    refusal = str(error)
verdict = evalsheet.Verdict(True, "why", value=2)
print(json.dumps({
    "row": {name: getattr(run.results[0], name) for name in run.to_dataframe().columns},
    "score": run.summary["score"],
    "refusal": refusal,
    "verdict": [verdict.passed, verdict.reason, verdict.value],
    "passes": [assertions.score(reply, "paris", "contains") for reply in ("Paris.", "Lyon.")],
}))
"""
    with provider() as server:
        found = Thawed(tmp_path, server).restore("shop").python("-c", program).json
    assert list(found["row"])[: len(RELEASED["columns"])] == RELEASED["columns"]
    assert (found["row"]["actual"], found["score"]) == ("We open at nine.", 100)
    assert "workers" in found["refusal"]
    assert (found["verdict"], found["passes"]) == ([True, "why", 2], [True, False])


def test_flags(tmp_path):
    folder, released = Folder(tmp_path), RELEASED["flags"]
    with ThreadPoolExecutor(2) as pool:
        found = {command: pool.submit(flags, folder, command) for command in released}
    for command, then in released.items():
        assert {flag: found[command].result().get(flag) for flag in then} == then, command


def test_settings_keep_their_defaults_and_their_keys(tmp_path):
    defaults = {name: getattr(Settings(), name) for name in RELEASED["defaults"]}
    assert defaults == RELEASED["defaults"]
    suite = Folder(tmp_path)
    suite.write("evalsheet.toml", "\n".join(RELEASED["evalsheet.toml"]))
    suite.commit()
    suite("history")  # it validates every key, and needs none of the files that they name


@pytest.mark.parametrize("story", [stored_results, a_worse_prompt], ids=lambda f: f.__name__)
def test_exit_codes_and_json_keys(story, tmp_path):
    released, found = RELEASED["json"][story.__name__], outputs(story, tmp_path)
    for line, then in released.items():
        assert found[line]["exit"] == then["exit"], line
        assert not set(then["keys"]) - found[line]["keys"], line
