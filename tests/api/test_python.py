"""`evalsheet.run` with a callable, `evalsheet.regress`, and what a notebook shows."""

import asyncio
import contextvars
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import pkgutil
import sys
import threading
from functools import cached_property, partial
from html.parser import HTMLParser

import pydantic
import pytest
from harness import KEY

import evalsheet
from evalsheet.usercode.calling import as_text

APP = """
import words
STYLE = "{}"

class Book:
    def look_up(self, prompt):
        return words.SAID[prompt]

def answer(prompt):
    return STYLE.format(Book().look_up(prompt))
"""
GATE = "import evalsheet, app; evalsheet.run(model=app.answer); print(evalsheet.regress({}))"


@pytest.fixture
def suite(suite, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    suite.sheet("a,a,A,exact_match", "b,b,B,exact_match")
    return suite


@pytest.fixture
def app(suite):
    suite.write("app.py", APP)
    suite.write("words.py", 'SAID = {"a": "A", "b": "B"}\n')
    return suite


def accept(suite, model, **settings):
    evalsheet.run(suite.path, model=model, **settings)
    return evalsheet.regress(suite.path, update=True)


class Bot:
    def __init__(self):
        self.suffix, self.calls = "", []

    def reply(self, prompt):
        self.calls.append(prompt)
        return prompt.upper() + self.suffix

    async def __call__(self, prompt):
        return self.reply(prompt)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lambda prompt: prompt.upper(), "lambda"),
        (str.upper, "str.upper"),
        (Bot().reply, "Bot.reply"),
        (Bot(), "Bot"),
        (lambda prompt: Bot()(prompt), "lambda"),
        (partial(Bot.reply, Bot()), "Bot.reply"),
        (partial(lambda prompt, category: prompt.upper() + category[1:], category="x"), "lambda"),
    ],
)
def test_any_callable_is_a_model(suite, model, name):
    suite.sheet("a,a,A,exact_match,not the partial's")
    run = evalsheet.run(suite.path, model=model)
    assert (run.summary["model"], suite.statuses()) == (f"callable:{name}", {"a": "pass"})


def test_a_callable_gets_its_columns_and_the_callers_context_but_never_the_answer(suite):
    suite.sheet("a,a,Dhaka!,exact_match,Dhaka", header="id,input,expected,assertion_type,city")
    (mark := contextvars.ContextVar("mark")).set("!")

    async def answer(prompt, city):
        return city + mark.get()

    assert evalsheet.run(suite.path, model=answer).summary["passed"] == 1
    with pytest.raises(evalsheet.InputError, match="answer key would leak"):
        evalsheet.run(suite.path, model=lambda prompt, expected: expected)
    with pytest.raises(evalsheet.InputError, match="first argument"):
        evalsheet.run(suite.path, model=lambda: "")


def test_async_calls_overlap_on_one_loop_across_runs_inside_a_running_loop(suite):
    both = asyncio.Barrier(2)  # like a client, it is bound to the first loop that waits on it

    async def answer(prompt):
        await both.wait()
        return prompt.upper()

    async def notebook():
        return [evalsheet.run(suite.path, model=answer).summary["passed"] for _ in range(2)]

    assert asyncio.run(notebook()) == [2, 2]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_callable_that_raises_exits_or_hangs_costs_only_its_case(suite, is_async):
    suite.sheet(*(f"{name},{name},ok,exact_match" for name in ("exit", "hang", "raise", "fine")))
    over = threading.Event()

    def plain(prompt):
        if prompt == "hang":
            over.wait()
        return sys.exit(1) if prompt == "exit" else {"fine": "ok", "hang": "ok"}[prompt]

    async def waiting(prompt):
        return await asyncio.Event().wait() if prompt == "hang" else plain(prompt)

    run = evalsheet.run(suite.path, model=waiting if is_async else plain, timeout=1, workers=1)
    over.set()
    reasons = {result.id: result.reason for result in run.results if result.status == "error"}
    assert reasons.pop("raise").startswith("KeyError: 'raise' (test_python.py, line")
    assert "SystemExit" in reasons.pop("exit") and "timeout" in reasons.pop("hang")
    assert not reasons and run.summary["passed"] == 1


class Size(enum.Enum):
    BIG = "big"


class Line(pydantic.BaseModel):
    due: datetime.date
    tags: set[str]


@dataclasses.dataclass
class Invoice:
    lines: tuple[Line, ...]
    by_day: dict[datetime.date, decimal.Decimal]
    size: Size


def test_data_becomes_json_however_it_is_nested():
    day = datetime.date(2026, 3, 1)
    lines = (Line(due=day, tags=set("hgfedcba")),)
    assert json.loads(as_text([Invoice(lines, {day: decimal.Decimal("1.50")}, Size.BIG)])) == [
        {
            "lines": [{"due": "2026-03-01", "tags": list("abcdefgh")}],
            "by_day": {"2026-03-01": "1.50"},
            "size": "big",
        }
    ]
    assert [as_text(each) for each in (day, Size.BIG, True)] == ["2026-03-01", "big", "true"]
    with pytest.raises(TypeError, match="not object"):
        as_text({"a": [object()]})


def test_a_python_model_returns_what_a_callable_does(suite):
    suite.sheet("a,a,1 March 2026,date,due", header="id,input,expected,assertion_type,field")
    suite.write(
        "app.py",
        "import dataclasses, datetime\n@dataclasses.dataclass\nclass Bill:\n    due: object\n"
        "async def answer(prompt):\n    return Bill(datetime.date(2026, 3, 1))\n",
    )
    assert evalsheet.run(suite.path, model="python:app.py:answer").summary["passed"] == 1
    by_name = suite.read("results/results.csv")
    suite.python("-c", "import evalsheet, app; evalsheet.run(model=app.answer)")
    assert suite.read("results/results.csv") == by_name


def test_a_decision_is_true_only_for_go_and_says_why(suite):
    evalsheet.run(suite.path, model=str.upper)
    with pytest.raises(evalsheet.InputError, match=r"no baseline\.json"):
        evalsheet.regress(suite.path)
    assert evalsheet.regress(suite.path, update=True) and evalsheet.regress(suite.path)
    evalsheet.run(suite.path, model=lambda prompt: "A")
    decision = evalsheet.regress(suite.path, junit=suite / "gate.xml")
    assert isinstance(decision, evalsheet.Decision) and not decision
    assert (decision.verdict, decision.broke) == ("BLOCK", ["b"])
    assert "BROKE  b (row 3)" in repr(decision) and "<failure" in suite.read("gate.xml")
    assert evalsheet.regress(suite.path, policy="score", tolerance=50)
    with pytest.raises(evalsheet.InputError, match="say why"):
        evalsheet.regress(suite.path, update=True)
    assert evalsheet.regress(suite.path, update=True, only="b", reason="meant").verdict == "GO"
    evalsheet.run(suite.path, model=lambda prompt: 1 / 0)
    assert evalsheet.regress(suite.path).errors == ["a", "b"]
    refused = evalsheet.regress(suite.path, update=True, reason="meant")
    assert refused.verdict == "ERROR" and not refused


def test_a_setting_that_does_not_apply_is_named_and_ignored(suite, caplog):
    evalsheet.run(suite.path, model=str.upper, update=True, temperature=0.5)
    assert not (suite / "baseline.json").exists()
    evalsheet.regress(suite.path, update=True, repeat=3, no_confirm=True)
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "update does not apply to evalsheet.run()",
        "--temperature does not apply to callable:str.upper.",
        "repeat does not apply to evalsheet.regress()",
    ]
    with pytest.raises(evalsheet.InputError, match="Did you mean policy"):
        evalsheet.regress(suite.path, polcy="score")
    with pytest.raises(evalsheet.InputError, match="cannot be sent to a cluster"):
        evalsheet.run(suite.path, model=str.upper, cluster="tcp://127.0.0.1:9")


def test_no_module_shadows_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(evalsheet.__path__)}
    assert not modules & set(evalsheet.__all__)


def test_a_notebooks_function_is_gated_where_it_ran_with_a_note(suite):
    notebook = {"__name__": "__main__"}
    exec("def answer(prompt): return prompt.upper()", notebook)
    accept(suite, notebook["answer"])
    decision = evalsheet.regress(suite.path)
    assert decision and "callable:answer as it was in memory" in repr(decision)


def test_a_secret_that_a_callable_lets_out_is_shown_nowhere(suite, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    accept(suite, str.upper)
    run = evalsheet.run(suite.path, model=lambda prompt: KEY if prompt == "a" else {}[KEY])
    shown = run._repr_html_() + repr(evalsheet.regress(suite.path))
    assert "KeyError" in shown and KEY not in shown + suite.read("results/results.csv")


def test_the_command_line_gates_a_callable_by_its_files(app):
    app.program(GATE.format("update=True"))
    assert "in memory" not in app("regress").out
    app.edit("words.py", '"B"', '"wrong"')
    assert "words.py changed" in app("regress", code=2).err
    assert "BLOCK" in app.program(GATE.format("")).out
    assert app("regress", "--json", code=1).json["broke"] == ["b"]
    assert "exists only in the program" in app("run", "--model", "callable:answer", code=2).err


def test_the_script_that_made_a_partial_is_one_of_its_files(suite):
    suite.write("app.py", "def answer(prompt, end):\n    return prompt.upper() + end\n")
    script = "evalsheet.run(model=functools.partial(app.answer, end=''))"
    suite.write("go.py", f"import app, evalsheet, functools\n{script}\n")
    suite.python("go.py")
    suite("regress", "--update")
    suite.edit("go.py", "''", "'!'")
    assert "go.py changed" in suite("regress", code=2).err


def test_the_command_line_cannot_vouch_for_a_callable_without_a_file(suite):
    suite.program("import evalsheet; evalsheet.run(model=lambda prompt: prompt.upper())")
    suite("regress", "--update")
    assert "may be stale" in suite("regress", code=2).err
    assert "A change since is not seen" in suite("regress", "--committed").out


@pytest.mark.parametrize(
    "edit", [("'{}'", "'{}!'"), ("[prompt]", "[prompt][1:]"), ("(prompt))", "('a'))")]
)
def test_a_file_edited_after_its_import_is_not_taken_for_tested(app, edit):
    app.edit("app.py", '"{}"', "'{}'")
    rewrite = f"p = pathlib.Path('app.py'); p.write_text(p.read_text().replace(*{edit}))"
    done = app.program(f"import app, pathlib; {rewrite}; {GATE.format('update=True')}")
    assert "The code in memory differs from app.py" in done.err
    assert "may be stale" in app("regress", code=2).err


def test_a_callable_keeps_its_modules_and_what_it_imports_is_not_grading(app):
    app.write("assertions.py", "import evalsheet\n")
    app.write("late.py", "END = ''\n")
    app.write(
        "app.py",
        "def answer(prompt):\n    import words\n"
        "    return words.SAID[prompt] + __import__('late').END\n",
    )
    app.edit("words.py", '"B"', '"wrong"')
    code = "import words; words.SAID['b'] = 'B'; " + GATE
    app.program(code.format("update=True"))
    assert app.statuses() == {"a": "pass", "b": "pass"}
    app.write("late.py", "END = ' '\n")
    assert "late.py changed" in app("regress", code=2).err
    assert "GO:" in app.program(code.format("")).out


@pytest.mark.parametrize(("bad_calls", "code"), [(1, 0), (1000, 1)])
def test_confirm_asks_the_callable_again_and_the_command_line_reuses_that(suite, bad_calls, code):
    accept(suite, str.upper, repeat=5)
    calls = []

    def answer(prompt):
        calls.extend([prompt] * (prompt == "b"))
        return "wrong" if prompt == "b" and len(calls) <= bad_calls else prompt.upper()

    evalsheet.run(suite.path, model=answer)
    assert "Call evalsheet.regress() there" in suite("regress", "--confirm", code=3).err
    decision = evalsheet.regress(suite.path, confirm=True)
    assert (decision.broke if code else decision.flaky) == ["b"] and (asked := len(calls)) > 1
    suite("regress", "--confirm", code=code)
    assert bool(evalsheet.regress(suite.path, confirm=True)) != code and len(calls) == asked


def test_each_results_folder_is_confirmed_by_its_own_callable(suite):
    accept(suite, str.upper, repeat=5)
    evalsheet.run(suite.path, model=lambda prompt: "A")
    evalsheet.run(suite.path, model=lambda prompt: prompt.upper(), out="other")
    assert evalsheet.regress(suite.path, confirm=True).confirmed == ["b"]


def test_a_run_is_a_small_table_of_text_with_the_failures_first(suite):
    suite.sheet(*(f"c{n},{n},ok,exact_match" for n in range(300)), "<i>,<u>,ok,exact_match")
    nasty = "<script>alert(1)</script>\x1b" + "x" * 50_000
    run = evalsheet.run(suite.path, model=lambda prompt: nasty if prompt == "<u>" else "ok")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(page := run._repr_html_())
    assert not {"script", "u"} & set(tags) and tags.count("tr") == 51 and "\x1b" not in page
    assert texts.index("<i>") < texts.index("c0") and len(page) < 50_000
    assert "251 more cases" in page
    assert repr(run) == "<Run of callable:lambda: 300 of 301 cases passed, score 99.7%>"


def test_every_public_name_and_method_has_a_docstring():
    public = {name: getattr(evalsheet, name) for name in evalsheet.__all__}
    methods = {
        f"{name}.{attribute}": member
        for name, each in public.items()
        if inspect.isclass(each)
        for attribute, member in vars(each).items()
        if not attribute.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property | cached_property))
    }
    # A dataclass or a named tuple that has none is given its signature instead.
    docs = {name: each.__doc__ or f"{name}(" for name, each in (public | methods).items()}
    assert [name for name, doc in docs.items() if doc.startswith(f"{name}(")] == []
    assert set(public) <= set(dir(evalsheet))


@pytest.mark.parametrize(
    ("control", "against", "said"),
    [
        ("app.py", "main", "passed 0 of 5, and the old"),
        ("app.py", None, "The old code fails b too"),
        ("wrapper.py", "main", "The old code fails b too"),
        ("wrapper.py", None, "The old code fails b too"),
    ],
)
def test_a_control_that_is_the_code_under_test_excuses_nothing(app, control, against, said):
    app.program(GATE.format("update=True"))
    app.commit()
    app.git("switch", "-qc", "broken")
    app.edit("words.py", '"B"', '"wrong"')
    app.write("wrapper.py", "from app import answer\n")
    out = app.program(GATE.format(f"control='python:{control}:answer', {against=}")).out
    assert "BLOCK" in out and said in out


def test_regress_judges_the_run_that_this_process_made(app):
    accept(app, str.upper)
    evalsheet.run(app.path, model=str.lower, only="a")
    with pytest.raises(evalsheet.InputError, match="that run was partial"):
        evalsheet.regress(app.path)
    evalsheet.run(app.path, model=str.lower)
    app("run", "--model", "python:app.py:answer")
    with pytest.raises(evalsheet.InputError, match="replaced since"):
        evalsheet.regress(app.path)


def test_a_password_in_a_url_stays_out_of_the_results(suite, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := "postgres://app:made-up@db/shop")
    evalsheet.run(suite.path, model=lambda prompt: {}[url])
    assert "postgres://[secret]@db/shop" in suite.read("results/results.csv")


def test_an_async_function_that_blocks_is_told_so(suite):
    released = threading.Event()

    async def blocks(prompt):
        released.wait()

    try:
        run = evalsheet.run(suite.path, model=blocks, timeout=0.2)
    finally:
        released.set()
    assert any("make it a plain `def`" in result.reason for result in run.results)


def test_numpy_dates_are_dates_and_nan_is_named():
    numpy = pytest.importorskip("numpy")
    assert as_text(numpy.datetime64("2026-03-01T08:00", "ns")) == "2026-03-01T08:00:00"
    with pytest.raises(ValueError, match="returned nan"):
        as_text({"total": float("nan")})


def test_an_edited_control_is_asked_again(suite):
    good, bad = "def f(p): return p.upper()\n", "def f(p): return 'A'\n"
    suite.write("app.py", good)
    suite.accept("--model", "python:app.py:f")
    suite.commit()
    suite.write("app.py", bad)
    suite.write("old.py", bad)
    suite("run", "--model", "python:app.py:f")
    gate = ("regress", "--against", "main", "--control", "python:old.py:f")
    assert "The old code fails b too" in suite(*gate, code=1).out
    suite.write("old.py", good)
    assert "fails b too" not in suite(*gate, code=1).out


def test_an_empty_list_of_cases_accepts_none(suite):
    with pytest.raises(evalsheet.InputError, match="only is empty"):
        evalsheet.regress(suite.path, update=True, only=[], reason="computed")
