"""Part 6."""

import http.client
import io
import json
import logging
import re
import socket
import sys
import threading
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import replace

from assistant.contract import Json, Mode, Stop, UnavailableError

from probes.fakes import FakeClient, asking, raised


def echo(question: str, mode: Mode) -> Json:
    if question == "outage":
        raise UnavailableError("private detail")
    return {"status": "verified", "answer": f"{mode}: {question}"}


def cache() -> Json:
    from assistant.cost import Cache

    def calls(client: FakeClient, second_limit: int = 5) -> int:
        cached = Cache(client)
        for limit in (5, second_limit):
            events = list(cached.stream(replace(asking("Hi"), max_tokens=limit)))
            assert events[0] == "Hello"
        return client.calls

    return {
        "same_request": calls(FakeClient("Hello", Stop("end"))),
        "other_request": calls(FakeClient("Hello", Stop("end")), second_limit=6),
        "interrupted_reply": calls(FakeClient("Hello")),
    }


def budget() -> Json:
    from assistant.cost import Budget

    def spend(client: FakeClient) -> Json:
        limited = Budget(client, 2)
        errors = [raised(lambda: list(limited.stream(asking("Hi")))) for _ in range(3)]
        return {"calls": client.calls, "third": errors[2]}

    return {
        "working": spend(FakeClient("Hello", Stop("end"))),
        "failing": spend(FakeClient(UnavailableError("down"))),
    }


def command_line() -> Json:
    from assistant.cli import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        good, bad = main(["agent", "Hi"], lambda: echo), main(["answer", "outage"], lambda: echo)
    return {
        "exit": good,
        "answer": json.loads(out.getvalue())["answer"],
        "outage_reported": bad != 0 and bool(err.getvalue()),
    }


def post(port: int, body: Json) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request("POST", "/ask", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()


def service() -> Json:
    from assistant.server import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    bound: list[tuple[str, int]] = []
    sys.addaudithook(lambda event, args: bound.append(args[1]) if event == "socket.bind" else None)
    thread = threading.Thread(target=serve, args=(echo, port), daemon=True)
    thread.start()
    while thread.is_alive() and raised(lambda: post(port, {})) == "ConnectionRefusedError":
        time.sleep(0.05)
    return {
        "host": " ".join(address[0] for address in bound if address[1] == port),
        "answer": json.loads(post(port, {"question": "Hi"})[1])["answer"],
        "blank": post(port, {"question": " "})[0],
        "huge": post(port, {"question": "x" * 100_000})[0],
        "not_text": post(port, {"question": float("nan")})[0],
        "outage": post(port, {"question": "outage"})[0],
    }


def logs() -> Json:
    from assistant.logs import logged

    written = io.StringIO()
    logger = logging.getLogger("assistant")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(logging.StreamHandler(written))
    logged(echo)("private question", "answer")
    passed_on = raised(lambda: logged(echo)("outage", "answer"))
    text = written.getvalue()
    return {
        "status": "verified" in text and "UnavailableError" in text,
        "time": bool(re.search(r"\d", text)),
        "private_text": "private" in text,
        "passed_on": passed_on,
    }
