"""A streamed reply is the text that its events spell, however that was cut up."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalsheet.models.failures import CallFailed
from evalsheet.models.streams import reply_in

SSE, LINES = {"content-type": "text/event-stream"}, {"content-type": "application/x-ndjson"}


def sse(events, end="\n"):
    return [f"data: {json.dumps(each, ensure_ascii=False)}{end}{end}" for each in events]


def chat(parts):
    deltas = [{"choices": [{"delta": {"content": part}}]} for part in parts]
    return sse([*deltas, {"choices": [{"delta": {}, "finish_reason": "stop"}]}], "\r\n"), SSE


def responses(parts):
    deltas = [{"type": "response.output_text.delta", "delta": part} for part in parts]
    return sse([*deltas, {"type": "response.completed", "response": {"status": "completed"}}]), SSE


def messages(parts):
    deltas = [{"type": "content_block_delta", "index": 0, "delta": {"text": p}} for p in parts]
    return sse([{"type": "message_start", "message": {}}, *deltas, {"type": "message_stop"}]), SSE


def ollama(parts):
    events = [
        *({"message": {"content": p}, "done": False} for p in parts),
        {"response": "", "done": True},
    ]
    return [json.dumps(each) + "\n" for each in events], LINES


def vercel(parts):
    return sse([*({"type": "text-delta", "delta": p} for p in parts), {"type": "finish"}]), SSE


def older_vercel(parts):
    lines = [*(f"0:{json.dumps(part)}\n" for part in parts), 'd:{"finishReason":"stop"}\n']
    return lines, {"x-vercel-ai-data-stream": "v1"}


@pytest.mark.parametrize("form", [chat, responses, messages, ollama, vercel, older_vercel])
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(parts=st.lists(st.text('ab é\n\u2028":{', max_size=4), max_size=5))
def test_a_known_stream_is_joined_and_one_that_breaks_off_is_an_error(form, parts):
    parts = ["x", *parts, "y"]
    events, headers = form(parts)
    assert reply_in("".join(events), headers, "").text == "".join(parts)
    assert reply_in("".join(events), {}, "").text == "".join(parts)
    with pytest.raises(CallFailed, match="broke off"):
        reply_in("".join(events[:-1]), headers, "")


@pytest.mark.parametrize(
    ("body", "headers", "answer", "text"),
    [
        ("data: Ac\n\n: ping\n\ndata: me\n\ndata:  42\n\ndata: [DONE]", SSE, "", "Acme 42"),
        ("data: a\ndata: b\n\nevent: done\ndata: {}\n\n", {}, "", "a\nb"),
        ('data: "Ac"\n\ndata: "me"\n\n', SSE, "", "Acme"),
        ('{"d": [{"t": "a"}]}\n{"d": [{"t": "b"}]}\n', LINES, "d.0.t", '{"d": {"0": {"t": "ab"}}}'),
        ('{"a": 1}\n{"a": 2}', {}, "", '{"a": 1}\n{"a": 2}'),
        ('{"error": "none", "a": "b"}', {}, "a", '{"error": "none", "a": "b"}'),
        (
            'data: {"type": "think", "t": "a"}\n\ndata: {"type": "say", "t": "b"}\n\n',
            SSE,
            "say.t",
            '{"say": {"t": "b"}}',
        ),
        ('{"t": "y"}\n{"t": "ye"}\n{"t": "yes"}', LINES, "t", '{"t": "yes"}'),
        ("data: is plural", {}, "", "data: is plural"),
    ],
)
def test_any_other_output(body, headers, answer, text):
    assert reply_in(body, headers, answer).text == text


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('data: {"token": "a"}\n\n', "--answer"),
        ("event: source\ndata: a\n\nevent: token\ndata: b\n\n", "--answer"),
        ("data: a\n\ndata: b", "broke off"),
        ("data: a\n\nevent: error\ndata: no quota\n\n", "no quota"),
        ('data: {"choices": [{"delta": {}}]}\n\ndata: {"error": {"message": "full"}}\n\n', "full"),
    ],
)
def test_a_stream_that_cannot_be_read_whole_is_an_error(body, said):
    with pytest.raises(CallFailed, match=said):
        reply_in(body, SSE, "")


def test_texts_of_different_kinds_are_not_joined():
    body = 'event: token\ndata: {"t": "yes"}\n\nevent: final\ndata: {"t": "yes"}\n\n'
    with pytest.raises(CallFailed, match=r"--answer final\.t"):
        reply_in(body, SSE, "t")
