import random
from contextlib import suppress

import pytest
from assistant.agent import run_agent
from assistant.calculator import calculate
from assistant.contract import Stop, TimedOutError, ToolCall
from assistant.replies import CheckedModel
from assistant.tools import read_note, toolbox


def test_the_calculator_is_exact_with_money():
    assert calculate(" 0.1 + 0.2") == "0.3"
    assert calculate("12.50 * 8") == "100"


@pytest.mark.parametrize(
    "expression",
    ["9**9**9", "len('a')", "True + 1", "1e999", "0/0", "", "1\0", "1,000", "1+" * 200 + "1"],
    ids=lambda expression: repr(expression[:10]),
)
def test_the_calculator_refuses_anything_else(expression):
    with pytest.raises(ValueError, match=r"expression|only numbers|null bytes"):
        calculate(expression)


def test_random_text_gives_a_number_or_a_refusal():
    generator, values = random.Random(1), []
    for _ in range(2000):
        with suppress(ValueError):
            values.append(float(calculate("".join(generator.choices("0123+-*/(). e", k=6)))))
    assert len(values) > 50


@pytest.mark.parametrize("name", ["../.env", "link", "loop", ".", "a\0b", "x" * 300], ids=range(6))
def test_every_bad_note_name_reads_the_same(tmp_path, name):
    notes = tmp_path / "notes"
    notes.mkdir()
    (tmp_path / ".env").write_text("private")
    (notes / "link").symlink_to(tmp_path / ".env")
    (notes / "loop").symlink_to(notes / "loop")
    with pytest.raises(ValueError, match=r"^there is no such note$"):
        read_note(notes, name)


def run(stream, tmp_path, native=True):
    client = type("Client", (), {"stream": staticmethod(stream)})
    tools = toolbox(tmp_path, lambda query: [], lambda to, body: pytest.fail("sent"))
    return run_agent("Go.", CheckedModel(client), tools, native=native)


def test_refused_calls_use_up_steps(tmp_path):
    call = ToolCall("send_email", {"to": "a@example.com", "body": "Hi"})
    result = run(lambda request: [call, Stop("tools")], tmp_path)
    assert result["reason"] == "step_limit"
    assert [call["status"] for call in result["tool_calls"]] == ["denied"] * 4


@pytest.mark.parametrize(
    ("events", "native", "reason"),
    [
        ([ToolCall("calculate", {"expression": "1"}), Stop("length")], True, "bad_stop"),
        ([ToolCall("search_help", {"query": "x" * 2000}), Stop("tools")], True, "size_limit"),
        (['{"tool": "shell", "arguments": {}}', Stop("end")], False, "bad_schema"),
    ],
)
def test_a_doubtful_call_never_runs(tmp_path, events, native, reason):
    result = run(lambda request: events, tmp_path, native)
    assert (result["reason"], result["tool_calls"]) == (reason, [])


def test_the_model_gets_only_the_time_that_is_left(tmp_path):
    def stream(request):
        assert 0 < request.timeout <= 300
        yield "Thinking"
        raise TimedOutError

    assert run(stream, tmp_path)["reason"] == "time_limit"
