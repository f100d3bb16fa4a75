"""A loopback server that speaks Chat Completions, Responses and Messages.

By default it answers with the text between [[ and ]] in the prompt, and a model whose name holds
"judge" gives a 5. Set `server.answer` to a function of the Seen request to change that.
"""

import json
import re
import socket
import struct
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body.get("model", "")

    @property
    def prompt(self):
        return (
            self.body["messages"][-1]["content"] if "messages" in self.body else self.body["input"]
        )


@dataclass
class Raw:
    """A response sent as it is. A `body` that is not text or bytes is sent as JSON."""

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **fields):
    return Raw({"type": "error", "error": {"message": message, **fields}}, status, headers or {})


def reset(handler):
    """An answer may also be a function of the handler, which then writes what it likes."""
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.rfile.close()
    handler.connection.close()


def success(path, text, tokens_in=100, tokens_out=10):
    if path.endswith("/messages"):
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        content = [{"type": "text", "text": text}]
        return {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    if path.endswith("/responses"):
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
        return {"status": "completed", "output": output, "usage": usage}
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    return {"choices": [{"finish_reason": "stop", "message": {"content": text}}], "usage": usage}


def marked(seen):
    if "judge" in seen.model:
        return '{"score": 5, "reason": "fine"}'
    found = re.search(r"\[\[(.*?)\]\](?!\])", seen.prompt, re.DOTALL)
    return found[1] if found else "ok"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        with self.server.lock:
            self.server.seen.append(seen)
        answer = self.server.answer(seen)
        if callable(answer):
            self.close_connection = True
            return answer(self)
        return self.send(answer if isinstance(answer, Raw) else Raw(success(self.path, answer)))

    def send(self, raw):
        body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(raw.status)
        headers = {"content-type": "application/json", "content-length": len(body), **raw.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.seen, self.lock, self.answer = [], threading.Lock(), marked
        self.closing = threading.Event()  # an answer that hangs waits on this
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def flags(self, model="chat:m"):
        url = self.origin if model.startswith("anthropic:") else self.url
        return ["--model", model, "--base-url", url]

    def handle_error(self, request, client_address):
        """Clients that are killed or time out hang up on purpose."""

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
