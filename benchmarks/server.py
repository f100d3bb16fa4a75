"""A quick loopback model for the benchmark. It prints its port, and answers GET with its counts."""

import argparse
import asyncio
import json
import re
import time
from collections import Counter, deque
from contextlib import suppress

LIFETIME_SECONDS = 900
STREAM_PAUSE_SECONDS = 0.1
ERRORS = {
    "key": (401, {"type": "authentication_error", "message": "invalid key"}),
    "quota": (429, {"type": "insufficient_quota", "message": "the credit balance is too low"}),
}


def http(status: int, reply: object, headers: str = "") -> bytes:
    body = json.dumps(reply).encode()
    head = f"HTTP/1.1 {status} -\r\ncontent-type: application/json\r\n{headers}"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


def reply_to(route: bytes, body: bytes) -> object:
    """Repeats the last word of the prompt, in the form of that API."""
    word = re.findall(r"answer-\d+", body.decode())[-1]
    usage = {"input_tokens": 20, "output_tokens": 3}
    if route.endswith(b"/messages"):
        content = [{"type": "text", "text": word}]
        return {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    if route.endswith(b"/responses"):
        item = {"type": "message", "content": [{"type": "output_text", "text": word}]}
        return {"status": "completed", "output": [item], "usage": usage}
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": word}}
    return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 3}}


async def stream(writer: asyncio.StreamWriter) -> None:
    """A stream of Chat Completions, with a pause after its first event."""

    def send(data: str) -> None:
        event = f"data: {data}\n\n".encode()
        writer.write(b"%x\r\n%b\r\n" % (len(event), event))

    writer.write(b"HTTP/1.1 200 -\r\ncontent-type: text/event-stream\r\n")
    writer.write(b"transfer-encoding: chunked\r\n\r\n")
    send(json.dumps({"choices": [{"delta": {"content": "first"}}]}))
    await asyncio.sleep(STREAM_PAUSE_SECONDS)
    send(json.dumps({"choices": [{"delta": {}, "finish_reason": "stop"}]}))
    send("[DONE]")
    writer.write(b"0\r\n\r\n")


class Model:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.counts = options, Counter[str]()
        self.taken: deque[float] = deque()  # when each request of the last second came

    def has_room(self) -> bool:
        now = time.monotonic()
        while self.taken and self.taken[0] <= now - 1:
            self.taken.popleft()
        if len(self.taken) >= self.options.per_second:
            return False
        self.taken.append(now)
        return True

    async def answer(self, route: bytes, body: bytes) -> bytes:
        options, headers = self.options, ""
        self.counts["requests"] += 1
        if options.refuse:
            status, error = ERRORS[options.refuse]
            return http(status, {"error": error})
        if options.per_second and not self.has_room():
            self.counts["refused"] += 1
            return http(429, {"error": {"type": "rate_limit_error"}}, "retry-after: 1\r\n")
        if options.headers:
            is_claude = route.endswith(b"/messages")
            name = (
                "anthropic-ratelimit-requests-remaining"
                if is_claude
                else "x-ratelimit-remaining-requests"
            )
            headers = f"{name}: {options.per_second - len(self.taken)}\r\n"
        if options.latency:
            await asyncio.sleep(options.latency)
        return http(200, reply_to(route, body), headers)

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
                length = int(re.findall(rb"(?i)content-length: *(\d+)", head)[0])
                if b'"stream": true' in (body := await reader.readexactly(length)):
                    await stream(writer)
                else:
                    writer.write(await self.answer(head.split()[1], body))
            writer.write(http(200, self.counts))
        writer.close()


async def serve(options: argparse.Namespace) -> None:
    server = await asyncio.start_server(Model(options).converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0, help="seconds for each reply")
    parser.add_argument("--per-second", type=int, default=0, help="the most in any one second")
    parser.add_argument("--headers", action="store_true", help="say what is left of that limit")
    parser.add_argument("--refuse", choices=ERRORS, help="refuse every request")
    asyncio.run(serve(parser.parse_args()))
