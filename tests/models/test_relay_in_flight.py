"""What happens while a relayed call is still under way."""

import json
import os
import shlex
import signal
import socket
import sys
import threading

import pytest
from loopback import marked

APPLICATION = """
import json, os, sys, urllib.request

URL = os.environ["OPENAI_BASE_URL"]

def send(prompt, **more):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}]} | more
    return urllib.request.urlopen(URL + "/chat/completions", json.dumps(body).encode())

def chat(prompt):
    return json.load(send(prompt))["choices"][0]["message"]["content"]

def two_steps(prompt):
    with open("process.json", "w") as file:
        json.dump([os.getpid(), URL], file)
    return chat(f"[[{chat(prompt)}]] last")

def streamed(prompt):
    response = send(prompt, stream=True, stream_options={"include_usage": "usage" in prompt})
    first = json.loads(response.readline().removeprefix(b"data:"))
    chat("I have the first event")
    response.read()
    return first["choices"][0]["delta"]["content"]

if __name__ == "__main__":
    print(two_steps(sys.stdin.read()))
"""


@pytest.fixture(autouse=True)
def application(suite, server):
    suite.write("app.py", APPLICATION)
    suite.env["OPENAI_BASE_URL"] = server.url


@pytest.mark.parametrize(
    "model",
    ["python:app.py:two_steps", f"exec:{shlex.quote(sys.executable)} app.py"],
    ids=["python", "exec"],
)
def test_ctrl_c_leaves_no_process_or_port_and_keeps_the_paid_reply(suite, server, model):
    suite.sheet("a,[[one]],one,contains")
    command, stuck = ("run", "--model", model, "--relay", "--json"), threading.Event()

    def hang_on_the_last_step(seen):
        if "last" in seen.prompt:
            stuck.set()
            server.closing.wait()
        return marked(seen)

    server.answer = hang_on_the_last_step
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with suite.start(*command, preexec_fn=default_sigint) as process:
        assert stuck.wait(60)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 130  # half of --timeout, so it did not wait for the call
        finally:
            process.kill()
    child, url = json.loads(suite.read("process.json"))
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.split("/")[2].split(":")[1])))
    server.answer = marked
    resumed = suite(*command).json
    assert [resumed[key] for key in ("passed", "cached", "calls")] == [1, 1, 1]


@pytest.mark.parametrize("is_chunked", [True, False])
@pytest.mark.parametrize("prompt", ["usage", "plain"])  # the relay filters the plain stream
def test_a_streams_first_event_is_not_held_back(suite, server, prompt, is_chunked):
    suite.sheet(f"a,{prompt},one,exact_match")
    has_arrived, was_early = threading.Event(), []

    def stream(handler):
        def send(choice):
            event = f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(event), event) if is_chunked else event)

        framing = b"transfer-encoding: chunked" if is_chunked else b"connection: close"
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n%b\r\n\r\n"
        handler.wfile.write(head % framing)
        send({"delta": {"content": "one"}})
        was_early.append(has_arrived.wait(20))
        send({"delta": {}, "finish_reason": "stop"})
        handler.wfile.write(b"0\r\n\r\n" * is_chunked)

    server.answer = lambda seen: stream if seen.body.get("stream") else has_arrived.set() or "ok"
    suite("run", "--model", "python:app.py:streamed", "--relay")
    assert was_early == [True] and suite.statuses() == {"a": "pass"}
