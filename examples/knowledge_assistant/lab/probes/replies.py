"""Part 2."""

from dataclasses import replace

from assistant.contract import Event, Json, Stop, StopReason, UnavailableError

from probes.fakes import ADD, FakeClient, asking, raised


def ending(*events: Event | Exception) -> Json:
    from assistant.replies import read_stream

    reply = read_stream(FakeClient(*events).stream(asking("Hi")))
    return {"ending": reply.ending, "text": reply.text, "stop": reply.stop}


def objection(text: str, stop: StopReason | None = "end") -> str:
    from assistant.replies import CheckedModel

    model = CheckedModel(FakeClient(text, Stop(stop)) if stop else FakeClient(text))
    request = replace(asking("Hi"), schema=ADD.parameters)
    return raised(lambda: model.json(request, [lambda value: value["a"] < value["b"]]))


def complete() -> Json:
    return ending("Hel", "lo", Stop("end"))


def empty() -> Json:
    return ending(" ", Stop("end"))


def interrupted() -> Json:
    return ending("Hel")


def error() -> Json:
    return ending("Hel", UnavailableError("down"))


def stop_first() -> Json:
    return {
        "cut_but_valid": objection('{"a": 1, "b": 2}', "length"),
        "refused": objection("No.", "refusal"),
        "dropped_but_valid": objection('{"a": 1, "b": 2}', None),
    }


def json_then_schema() -> Json:
    return {
        "prose": objection("One and two."),
        "wrong_type": objection('{"a": "1", "b": 2}'),
        "missing_field": objection('{"a": 1}'),
    }


def rules_last() -> Json:
    return {"broken_rule": objection('{"a": 3, "b": 2}'), "good": objection('{"a": 1, "b": 2}')}
