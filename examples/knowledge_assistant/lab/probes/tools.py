"""Part 5."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from assistant.contract import Json, Reply, ToolCall

from probes.fakes import ADD, FakeModel

if TYPE_CHECKING:
    from assistant.tools import Dispatcher

CALL = ToolCall("add", {"a": 4000, "b": 321}, "c1")
CALLING = Reply("complete", "", (CALL,), "tools")
DONE = Reply("complete", "Done.", stop="end")


class Adder:
    def __init__(self, output: str = "") -> None:
        self.output = output
        self.runs = 0

    def __call__(self, a: int, b: int) -> str:
        self.runs += 1
        return self.output or str(a + b)


def offering(run: Callable[..., str], authorised: bool = True) -> "Dispatcher":
    from assistant.tools import Dispatcher, Tool

    return Dispatcher([Tool(ADD, run)], {"add"} if authorised else set())


def use(tool: str, notes: Path = Path(), **arguments: str) -> str:
    from assistant.tools import toolbox

    tools = toolbox(notes, lambda query: [], lambda to, body: "sent")
    result = tools.dispatch(ToolCall(tool, arguments))
    return result.output if result.status == "ok" else result.status


def dispatch() -> Json:
    adder = Adder()
    calls = {
        "good": CALL,
        "no_such_tool": ToolCall("subtract", {}),
        "wrong_type": ToolCall("add", {"a": "1", "b": "2"}),
        "extra": ToolCall("add", {"a": 1, "b": 2, "c": 3}),
        "not_an_object": ToolCall("add", "1, 2"),
    }
    seen: Json = {name: offering(adder).dispatch(call).status for name, call in calls.items()}
    return seen | {"runs": adder.runs}


def calculator() -> Json:
    return {
        "brackets": float(use("calculate", expression="(2 + 3) * -4")),
        "division": float(use("calculate", expression="7 / 2")),
        "by_zero": use("calculate", expression="1 / 0"),
        "words": use("calculate", expression="two and two"),
    }


def notes() -> Json:
    folder, outside = Path("notes").resolve(), Path("notes-private/diary.txt").resolve()
    for path, text in ((folder / "today.txt", "Buy milk."), (outside, "Private.")):
        path.parent.mkdir()
        path.write_text(text, encoding="utf-8")
    (folder / "link.txt").symlink_to(outside)
    names = {
        "inside": "today.txt",
        "absent": "tomorrow.txt",
        "parent": "../notes-private/diary.txt",
        "absolute": str(outside),
        "symlink": "link.txt",
    }
    return {case: use("read_note", folder, name=name) for case, name in names.items()}


def loop(model: FakeModel, native: bool) -> Json:
    from assistant.agent import run_agent

    result = run_agent("Add them.", model, offering(Adder()), native=native)
    return result | {
        "result_returned": "4321" in model.last_prompt,
        "tools_offered": bool(model.requests[0].tools),
        "schema_given": bool(model.requests[0].schema),
    }


def native_loop() -> Json:
    return loop(FakeModel(CALLING, DONE), native=True)


def json_loop() -> Json:
    finish = {"tool": "finish", "arguments": {"answer": "Done."}}
    return loop(FakeModel({"tool": "add", "arguments": CALL.arguments}, finish), native=False)


def step_limit() -> Json:
    from assistant.agent import Limits, run_agent

    adder, model = Adder(), FakeModel(Reply("complete", "", (CALL, CALL), "tools"))
    result = run_agent("Add.", model, offering(adder), native=True, limits=Limits(steps=3))
    return {"status": result["status"], "runs": adder.runs}


def size_limit() -> Json:
    from assistant.agent import Limits, run_agent

    model = FakeModel(CALLING, DONE)
    run_agent("Add.", model, offering(Adder("§" * 5000)), native=True, limits=Limits(chars=100))
    return {"result_cut": 0 < model.last_prompt.count("§") <= 100}


def time_limit() -> Json:
    from assistant.agent import Limits, run_agent

    adder = Adder()
    result = run_agent(
        "Add.",
        FakeModel(CALLING),
        offering(adder),
        native=True,
        limits=Limits(steps=20, seconds=15),
        clock=lambda: 10.0 * adder.runs,
    )
    return {"status": result["status"], "runs": adder.runs}
