"""Base URLs, proxies and certificates: urllib3 and both SDKs must treat them alike."""

import base64
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import suppress

import batch_server
import pytest
from harness import KEY, environment, require
from loopback import Raw, error

import evalsheet
from evalsheet.models.batches import round as batch_round
from evalsheet.models.endpoint import model_endpoint
from evalsheet.settings import Settings

ROUTES = {"chat": "/v1/chat/completions", "openai": "/v1/responses", "anthropic": "/v1/messages"}
every_client = pytest.mark.parametrize("provider", ROUTES)
QUERY = "api-version=2026-01-01&sig=s3cr%2Bt-value&tag=1&tag=2&bare&end=/"
REMOTE = "models.invalid"  # reaches a loopback server through a proxy, or through `resolves`
KEY_HEADERS = ("authorization", "x-api-key")
CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")


class Recording(batch_server.Handler):
    """Notes each request line. As a proxy it answers plain HTTP itself, and tunnels TLS."""

    def parse_request(self):
        if parsed := super().parse_request():
            self.server.asked.append((self.path, self.headers))
            self.path = self.path.removeprefix(f"http://{REMOTE}").partition("?")[0]
        return parsed

    def do_CONNECT(self):
        def copy(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.partition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=copy, args=(far, self.connection), daemon=True).start()
            copy(self.connection, far)


class Server(batch_server.BatchServer):
    def __init__(self, tls=None):
        self.asked, self.tls, self.connections = [], tls, 0
        super().__init__()
        self.RequestHandlerClass = Recording

    def finish_request(self, request, address):
        self.connections += 1
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)

    @property
    def targets(self):
        return [target for target, _ in self.asked]


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def proxy():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with a self-signed certificate, `ca.pem`, which is also there under its hash."""
    folder = tmp_path_factory.mktemp("authority")
    openssl = require(shutil.which("openssl"), "openssl")
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        f"-keyout key -out ca.pem -addext subjectAltName=IP:127.0.0.1,DNS:{REMOTE}"
    )
    for arguments in (request, "rehash ."):
        subprocess.run([openssl, *arguments.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secure(authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority / "ca.pem", authority / "key")
    with Server(tls) as running:
        running.url = f"https://127.0.0.1:{running.server_port}/v1"
        yield running


@pytest.fixture
def resolves(monkeypatch):
    """A direct connection to any host goes to this machine, and no name server is asked."""
    lookup = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: lookup("127.0.0.1", *rest))


@pytest.fixture
def run(suite, monkeypatch, resolves):
    """In this process, because a new one takes seconds to import an SDK. Capitals are variables."""
    suite.sheet("a,[[ok]],ok,exact_match")
    monkeypatch.setattr(batch_round, "_FIRST_PAUSE", 0.01)
    for name in {*os.environ.keys() - environment().keys(), *CA_VARIABLES}:
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)

    def run(provider, url, **given):
        with monkeypatch.context() as patch:
            for name in [name for name in given if name.isupper()]:
                patch.setenv(name, str(given.pop(name)))
            evalsheet.run(suite.path, model=f"{provider}:m", base_url=url, no_cache=True, **given)
        row = suite.results()["a"]
        return row["reason"] or row["status"]

    return run


def assert_query_is_in_no_file(suite):
    for path in filter(lambda path: path.is_file(), suite.path.rglob("*")):
        assert b"s3cr" not in path.read_bytes() and b"2026-01-01" not in path.read_bytes(), path


@every_client
def test_every_spelling_of_a_base_url_gives_the_right_path(suite, server, run, provider):
    for path in ("/v1", "/v1/", *ROUTES.values(), ROUTES[provider] + "/"):
        for query in ("", f"?{QUERY}"):
            assert run(provider, f"{server.origin}{path}{query}", record="recorded.jsonl") == "pass"
            assert server.targets[-1] == ROUTES[provider] + query
    assert_query_is_in_no_file(suite)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_every_request_of_a_batch_keeps_the_query(suite, server, run, provider):
    server.after_submit = lambda batch: error(500)  # so the batch is looked for in the list
    assert run(provider, f"{server.origin}{ROUTES[provider]}?{QUERY}", batch=True) == "pass"
    assert len(server.batches) == 1 and not server.seen
    assert {target.partition("?")[2] for target in server.targets} == {QUERY, f"{QUERY}&limit=100"}
    assert all(target.count("/v1/") == 1 for target in server.targets)
    assert_query_is_in_no_file(suite)


def test_results_on_another_host_get_its_proxy_and_no_query(server, proxy, run):
    url, server.url, proxy.batches = f"{server.url}?{QUERY}", f"http://{REMOTE}/v1", server.batches
    assert run("anthropic", url, batch=True, HTTP_PROXY=proxy.origin) == "pass"
    assert proxy.targets == [f"http://{REMOTE}/v1/messages/batches/batch_0/results"]


@every_client
def test_a_query_that_the_server_quotes_is_hidden(suite, server, run, provider):
    quoted = f"Cannot POST /v1?{QUERY.replace('&', '&amp;')}: s3cr+t-value is wrong"
    for answer in (error(404, quoted), Raw(quoted)):
        server.answer = lambda seen, answer=answer: answer
        assert "Cannot POST" in run(provider, f"{server.url}?{QUERY}")
        assert_query_is_in_no_file(suite)


@pytest.mark.parametrize(
    ("model", "given", "in_key"),
    [
        ("chat:m", "http://h/v1/", "http://h/v1"),
        ("chat:m", "http://h/v1/chat/completions/", "http://h/v1"),
        ("chat:m", "http://h/v1/?api-version=1", "http://h/v1/?api-version=1"),
        ("openai:m", "HTTP://H:80/v1/chat/completions", "HTTP://H:80/v1"),
        ("anthropic:m", "http://h/", "http://h"),
        ("anthropic:m", "http://h/v1", "http://h/v1"),
    ],
)
def test_cache_keys_spell_a_url_as_the_first_release_did(tmp_path, model, given, in_key):
    endpoint = model_endpoint(tmp_path, Settings(model=model, base_url=given))
    assert endpoint.identity == [model.partition(":")[0], in_key, "m"]


@every_client
def test_this_machine_is_never_reached_through_a_proxy(server, proxy, run, provider):
    for host in ("127.0.0.1", "localhost", "0.0.0.0"):
        url = f"http://{host}:{server.server_port}/v1"
        assert run(provider, url, HTTP_PROXY=proxy.origin, ALL_PROXY="socks5://[::1]:9") == "pass"
    assert len(server.seen) == 3 and not proxy.connections


@every_client
def test_which_variables_choose_the_proxy(server, proxy, run, provider):
    there, dead, port = proxy.origin, "http://127.0.0.1:9", server.server_port
    proxied = [
        {"HTTP_PROXY": there.removeprefix("http://")},
        {"ALL_PROXY": there},
        {"HTTP_PROXY": there, "ALL_PROXY": dead, "HTTPS_PROXY": dead},
        {"ALL_PROXY": there, "NO_PROXY": "other.invalid,10.0.0.0/8"},
        {"HTTP_PROXY": there.replace("//", "//me:p%40ss@")},
    ]
    for variables in proxied:
        assert run(provider, f"http://{REMOTE}/v1?{QUERY}", **variables) == "pass"
    assert proxy.targets == [f"http://{REMOTE}{ROUTES[provider]}?{QUERY}"] * len(proxied)
    login = base64.b64encode(b"me:p@ss").decode()
    assert proxy.asked[-1][1]["proxy-authorization"] == f"Basic {login}"
    direct = [
        (REMOTE, {"HTTPS_PROXY": there}),
        (REMOTE, {"ALL_PROXY": there, "NO_PROXY": "*"}),
        (REMOTE, {"HTTP_PROXY": there, "NO_PROXY": "a.example, .invalid"}),
        (REMOTE, {"HTTP_PROXY": there, "NO_PROXY": f"{REMOTE}:{port}"}),
        ("192.0.2.7", {"HTTP_PROXY": there, "NO_PROXY": "localhost,192.0.2.0/24"}),
    ]
    for host, variables in direct:
        assert run(provider, f"http://{host}:{port}/v1", **variables) == "pass"
    assert len(server.seen) == len(direct) and len(proxy.asked) == len(proxied)


@every_client
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(run, provider):
    url = f"http://{REMOTE}/v1"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        reason = run(provider, url, ALL_PROXY=f"http://me:hunter22@{place}")
    assert f"(Connection refused, through the proxy {place})" in reason
    wrong = run(provider, url, ALL_PROXY=f"ftp://me:hunter22@{place}")
    assert "ALL_PROXY is not a proxy's URL" in wrong and "hunter22" not in reason + wrong


@every_client
def test_each_variable_adds_a_certificate_authority(secure, proxy, authority, run, provider):
    for name in CA_VARIABLES:
        path = authority if name.endswith("DIR") else authority / "ca.pem"
        assert run(provider, secure.url, **{name: path}) == "pass"
    trusted = {"REQUESTS_CA_BUNDLE": authority / "ca.pem"}
    remote = f"{REMOTE}:{secure.server_port}"
    assert run(provider, f"https://{remote}/v1", HTTPS_PROXY=proxy.origin, **trusted) == "pass"
    assert proxy.targets == [remote]
    assert run(provider, f"http://{REMOTE}/v1", HTTP_PROXY=secure.url, **trusted) == "pass"
    # With no file at the default place, as on Windows and macOS, truststore does the checking.
    assert run(provider, secure.url, SSL_CERT_FILE=authority / "none", **trusted) == "pass"


@every_client
def test_a_refused_certificate_is_named_and_not_retried(secure, authority, run, provider, caplog):
    reason = run(provider, f"{secure.url}?{QUERY}", SSL_CERT_FILE=authority / "typo.pem")
    assert f"The TLS certificate of {secure.url} is not trusted (self" in reason
    assert "set SSL_CERT_FILE" in reason and secure.connections == 1
    assert "SSL_CERT_FILE is ignored" in caplog.text
    other_name = secure.url.replace("127.0.0.1", "localhost")
    reason = run(provider, other_name, SSL_CERT_FILE=authority / "ca.pem")
    assert "host name that the certificate is for" in reason and not secure.asked


def test_a_refused_certificate_stops_the_command_with_one_message(suite, secure):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(50)))
    done = suite("run", *secure.flags(), "--workers", 2, code=3)
    assert done.text.count("is not trusted") == 1 and secure.connections <= 2


def test_anthropic_gets_one_key_and_no_other(server, run):
    both = {"MY_KEY": "the-named-key", "ANTHROPIC_AUTH_TOKEN": "the-token"}
    assert run("anthropic", server.url, api_key_env="MY_KEY", **both) == "pass"
    assert run("anthropic", server.url, ANTHROPIC_API_KEY="", **both) == "pass"
    for seen, key in zip(server.seen, both.values(), strict=True):
        sent = [value for name, value in seen.headers.items() if name in KEY_HEADERS]
        assert sent in ([key], [f"Bearer {key}"])
