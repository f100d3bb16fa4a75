"""What the lab leaves out of parts 1 and 2: streams that go wrong part of the way through."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from assistant.client import HttpClient
from assistant.contract import Message, Reply, ReplyError, Request, SettingsError, Stop
from assistant.recordings import Replay
from assistant.replies import read_json, read_stream
from assistant.wire import WIRES

HELLO = Request("Be brief.", (Message("user", "Hi"),), timeout=5)


def delta(text, finish=None):
    chunk = {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()


@contextmanager
def serving(pieces, status=200, headers=()):
    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for name, value in ({"Content-Type": "text/event-stream"} | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                for piece in pieces:
                    self.wfile.write(piece)
                    time.sleep(0.001)

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield HttpClient("ollama", "m", f"http://127.0.0.1:{server.server_port}", "hush")
        finally:
            server.shutdown()


def test_a_character_split_between_packets_survives():
    with serving(bytes([byte]) for byte in delta("ঢাকা", "stop")) as client:
        assert list(client.stream(HELLO)) == ["ঢাকা", Stop("end")]


def test_a_dropped_connection_is_an_interruption():
    with serving([delta("Hel"), b'data: {"cho'], headers={"Content-Length": "9999"}) as client:
        assert read_stream(client.stream(HELLO)) == Reply("interrupted", "Hel")


def test_a_reply_that_drips_for_ever_is_ended():
    with serving(iter(lambda: b": wait\n", None)) as client:
        reply = read_stream(client.stream(Request("", HELLO.messages, timeout=0.1)))
    assert type(reply.error).__name__ == "TimedOutError"


def test_an_error_never_repeats_the_providers_text():
    with serving([b"the key hush is wrong"], status=401) as client:
        assert str(read_stream(client.stream(HELLO)).error) == "HTTP 401: check the API key"


def test_a_web_page_is_not_a_reply():
    with serving([b"<html>"], headers={"Content-Type": "text/html"}) as client:
        assert "ASSISTANT_BASE_URL" in str(read_stream(client.stream(HELLO)).error)


@pytest.mark.parametrize(
    ("provider", "payloads", "ending", "stop"),
    [
        ("anthropic", [{"type": "error"}], "error", None),
        (
            "anthropic",
            [{"type": "message_delta", "delta": {"stop_reason": "new"}}],
            "empty",
            "other",
        ),
        ("openai", [{"type": "response.failed"}], "error", None),
        (
            "openai",
            [{"type": "response.refusal.delta"}, {"type": "response.completed"}],
            "empty",
            "refusal",
        ),
        (
            "openai",
            [
                {"type": "response.output_item.added", "item": {"phase": "commentary"}},
                {"type": "response.output_text.delta", "delta": "Let me think."},
                {
                    "type": "response.incomplete",
                    "response": {"incomplete_details": {"reason": "max_output_tokens"}},
                },
            ],
            "empty",
            "length",
        ),
        ("ollama", [{"error": "out of memory"}], "error", None),
    ],
)
def test_unhappy_endings(provider, payloads, ending, stop):
    reply = read_stream(WIRES[provider].events(iter(payloads)))
    assert (reply.ending, reply.stop) == (ending, stop)


@pytest.mark.parametrize("text", ['{"a": NaN}', "[" * 100_000, "[]"], ids=["nan", "deep", "list"])
def test_only_a_json_object_is_accepted(text):
    with pytest.raises(ReplyError):
        read_json(Reply("complete", text, stop="end"), {})


def test_a_recording_in_another_format_is_named(tmp_path):
    (tmp_path / "recorded.jsonl").write_text('{"format": 2}\n')
    with pytest.raises(SettingsError, match="line 1"):
        Replay(tmp_path / "recorded.jsonl")
