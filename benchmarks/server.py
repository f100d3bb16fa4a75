"""A quick loopback model for the benchmark: python server.py LATENCY_SECONDS. Prints its port."""

import asyncio
import json
import re
import sys
from contextlib import suppress

LIFETIME_SECONDS = 900


def response(request: dict[str, object]) -> bytes:
    """Repeats the last word of the prompt, as Chat Completions or as Responses."""
    word = re.findall(r"answer-\d+", json.dumps(request))[-1]
    if "messages" in request:
        choice = {"index": 0, "finish_reason": "stop", "message": {"content": word}}
        reply = {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 3}}
    else:
        item = {"type": "message", "content": [{"type": "output_text", "text": word}]}
        usage = {"input_tokens": 20, "output_tokens": 3}
        reply = {"status": "completed", "output": [item], "usage": usage}
    body = json.dumps(reply).encode()
    head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n"
    return head.format(len(body)).encode() + body


async def serve(latency: float) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(re.findall(rb"(?i)content-length: *(\d+)", head)[0])
                request = json.loads(await reader.readexactly(length))
                if latency:
                    await asyncio.sleep(latency)
                writer.write(response(request))
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
