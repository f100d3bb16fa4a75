"""The loopback server that an application's SDK talks to."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

_MOST_BYTES = 100_000_000  # of one request
_IDLE_SECONDS = 600
# We frame each response ourselves. A redirect would take the application past the relay.
_NOT_PASSED_BACK = {
    *("connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"),
    *("location", "alt-svc"),
}


class Answering:
    """The response to one request. If the application has hung up, writing does nothing.

    Its end is held back until `finish`, so that a call is stored and counted before the next one.
    """

    def __init__(self, handler: BaseHTTPRequestHandler) -> None:
        self._handler, self._is_listening = handler, True
        self.has_begun, self._end = False, b""

    def _write(self, data: bytes) -> None:
        try:
            if self._is_listening:
                self._handler.wfile.write(data)
        except OSError:
            self._is_listening, self._handler.close_connection = False, True

    def _head(self, status: int, headers: Iterable[tuple[str, str]], framing: str) -> bytes:
        self.has_begun = True
        lines = (f"{n}: {v}\r\n" for n, v in headers if n.lower() not in _NOT_PASSED_BACK)
        phrase = self._handler.responses.get(status, ("",))[0]
        return f"HTTP/1.1 {status} {phrase}\r\n{''.join(lines)}{framing}\r\n\r\n".encode("latin-1")

    def whole(self, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        """Gives a response that is complete."""
        self._end = self._head(status, headers, f"content-length: {len(body)}") + body

    def error(self, status: int, message: str, *, is_final: bool = True) -> None:
        """Sends an error of our own, in a form that all the SDKs read."""
        if self.has_begun:
            return self.break_off()
        kind = "invalid_request_error" if is_final else "api_error"
        error = {"type": kind, "code": status, "message": f"evalsheet: {message}"}
        headers = {"content-type": "application/json", "x-should-retry": str(not is_final).lower()}
        self.whole(status, headers.items(), json.dumps({"type": "error", "error": error}).encode())

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        """Starts a response whose body follows in parts."""
        self._write(self._head(status, headers, "transfer-encoding: chunked"))

    def part(self, data: bytes) -> None:
        """Sends the next part."""
        if data:
            self._write(b"%x\r\n%b\r\n" % (len(data), data))

    def end(self) -> None:
        """Ends a response that was sent in parts."""
        self._end = b"0\r\n\r\n"

    def finish(self) -> None:
        """Sends what was held back."""
        self._write(self._end)

    def break_off(self) -> None:
        """Hangs up, as the provider did."""
        self._handler.close_connection = True


# It is given the method, the path after the lane's, the headers and the body.
Serve = Callable[[str, str, Mapping[str, str], bytes, Answering], None]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_SECONDS
    server: "Server"

    def _body(self) -> bytes:
        """Raises ValueError."""
        body = bytearray()
        is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
        size = int(self.headers.get("content-length", 0))
        while size := int(self.rfile.readline(99).partition(b";")[0], 16) if is_chunked else size:
            if not 0 < size <= _MOST_BYTES - len(body) or len(part := self.rfile.read(size)) < size:
                raise ValueError
            body += part
            size = len(self.rfile.readline(3)) if is_chunked else 0
        if is_chunked:
            self.rfile.readline(3)
        return bytes(body)

    def _serve(self) -> None:
        answering = Answering(self)
        lane, _, target = self.path[1:].partition("/")
        serve = self.server.lanes.get(lane)
        try:
            if not serve or ".." in unquote(target.partition("?")[0]):
                status, message = 404, "this is no address of a run that is going on"
            else:
                body = self._body()
                headers = {name.lower(): value for name, value in self.headers.items()}
                serve(self.command, target, headers, body, answering)
                return answering.finish()
        except ValueError:
            status, message = 413, "the request is broken, or over the limit of 100 MB"
        answering.error(status, message)
        answering.finish()
        answering.break_off()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: object) -> None:
        """A URL may hold a key, so nothing is logged."""


class Server(ThreadingHTTPServer):
    """It answers only under the paths in `lanes`, on a port that the system chooses."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lanes: dict[str, Serve] = {}
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self) -> None:
        """Binds without looking up this machine's name, which can take seconds."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: object, client_address: object) -> None:
        """An application that is killed hangs up in the middle of a request."""

    def close(self) -> None:
        """Frees the port."""
        with suppress(OSError):
            self.shutdown()
            self.server_close()
