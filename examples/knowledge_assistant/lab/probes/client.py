"""Part 1, against a loopback server that speaks each provider's format."""

import json
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from assistant.contract import Event, Json, Message, Request, Stop, ToolCall

from probes.fakes import ADD, FakeClient, asking, raised

KEY = "lab-key"
AFTER_A_TOOL = Request(
    "Be brief.",
    (
        Message("user", "Add them."),
        Message("assistant", "", (ToolCall("add", {"a": 1, "b": 1}, "c1"),)),
        Message("tool", "2", call_id="c1"),
    ),
    tools=(ADD,),
)


def summary(events: Sequence[Event]) -> Json:
    return {
        "text": "".join(event for event in events if isinstance(event, str)),
        "calls": [vars(event) for event in events if isinstance(event, ToolCall)],
        "stop": events[-1].reason if isinstance(events[-1], Stop) else None,
    }


def exchange(
    provider: str,
    request: Request,
    payloads: Sequence[Json | str],
    status: int = 200,
    wait: float = 0,
) -> tuple[Json, Json]:
    """What the client made of these events, and what the server received."""
    from assistant.client import HttpClient

    received: Json = {}

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            keys = f"{self.headers['Authorization']} {self.headers['x-api-key']}"
            received["seen"] = {
                "path": self.path,
                "key_sent": KEY in keys,
                "model": received["model"],
            }
            time.sleep(wait)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for payload in payloads:
                if isinstance(payload, dict) and "type" in payload:
                    self.wfile.write(f"event: {payload['type']}\n".encode())
                data = payload if isinstance(payload, str) else json.dumps(payload)
                self.wfile.write(f"data: {data}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            client = HttpClient(provider, "m", f"http://127.0.0.1:{server.server_port}/v1", KEY)
            return summary(list(client.stream(request))), received
        finally:
            server.shutdown()


def recorded() -> Json:
    from assistant.recordings import Recorder, Replay

    path = Path("recorded.jsonl")
    list(Recorder(FakeClient("Hel", "lo", Stop("length")), path, "m").stream(asking("Hi")))
    replay = Replay(path)
    return summary(list(replay.stream(asking("Hi")))) | {
        "other_request": raised(lambda: list(replay.stream(asking("Bye"))))
    }


def anthropic() -> Json:
    def block(index: int, start: Json, *deltas: Json) -> list[Json]:
        return [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    payloads = [
        {"type": "message_start", "message": {"content": [], "usage": {"output_tokens": 0}}},
        *block(
            0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm"}
        ),
        *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Adding."}),
        *block(
            2,
            {"type": "tool_use", "id": "c2", "name": "add", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"a": 2, '},
            {"type": "input_json_delta", "partial_json": '"b": 3}'},
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 9},
        },
        {"type": "message_stop"},
    ]
    reply, sent = exchange("anthropic", AFTER_A_TOOL, payloads)
    return {
        **reply,
        **sent["seen"],
        "system": sent["system"],
        "offered": sent["tools"][0]["input_schema"] == ADD.parameters,
        "result_for": sent["messages"][-1]["content"][0]["tool_use_id"],
    }


def openai() -> Json:
    call = {"type": "function_call", "call_id": "c2", "name": "add", "arguments": '{"a":2,"b":3}'}
    payloads: list[Json] = [
        {"type": "response.output_item.added", "item": {"type": "message"}},
        {"type": "response.output_text.delta", "delta": "Adding."},
        {"type": "response.output_item.added", "item": call | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", "delta": call["arguments"]},
        {"type": "response.output_item.done", "item": call},
        {"type": "response.completed", "response": {"status": "completed", "output": [call]}},
    ]
    reply, sent = exchange("openai", AFTER_A_TOOL, payloads)
    return {
        **reply,
        **sent["seen"],
        "system": sent["instructions"],
        "offered": sent["tools"][0]["parameters"] == ADD.parameters,
        "result_for": sent["input"][-1]["call_id"],
    }


def local() -> Json:
    payloads: list[Json | str] = [
        {"choices": [{"index": 0, "delta": {"content": "Hel"}, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {"content": "lo"}, "finish_reason": "length"}]},
        "[DONE]",
    ]
    request = replace(asking("Hi"), max_tokens=7, schema=ADD.parameters)
    reply, sent = exchange("ollama", request, payloads)
    return {
        **reply,
        **sent["seen"],
        "max_tokens": sent["max_tokens"],
        "schema_sent": sent["response_format"]["json_schema"]["schema"] == ADD.parameters,
    }


def refusals() -> Json:
    def error_for(status: int) -> str:
        return raised(lambda: exchange("openai", asking("Hi"), [], status))

    return {str(status): error_for(status) for status in (400, 401, 429, 503)}


def outages() -> Json:
    from assistant.client import HttpClient

    hurried = replace(asking("Hi"), timeout=0.05)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        client = HttpClient("ollama", "m", f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1")
        return {
            "down": raised(lambda: list(client.stream(asking("Hi")))),
            "slow": raised(lambda: exchange("ollama", hurried, [], wait=0.5)),
            "garbled": raised(lambda: exchange("ollama", asking("Hi"), ["<html>"])),
        }
