"""What the two official SDKs have in common: their connections, errors and credentials."""

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from evalsheet.core.records import Json, Reply
from evalsheet.core.text import clip
from evalsheet.models.adapters import network
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, dropped, from_status, timed_out
from evalsheet.models.headers import filled_headers
from evalsheet.models.replies import decode, read_body, with_room

# A router may drop a connection that is silent while the model thinks.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 60)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]


@contextmanager
def credential_errors(endpoint: Endpoint) -> Iterator[None]:
    """Turns a failure to sign in to a cloud into a CallFailed that stops the run.

    The libraries share no base class, and every error of the request itself is a CallFailed.
    """
    try:
        yield
    except CallFailed:
        raise
    except Exception as error:
        raise CallFailed(
            f"{endpoint.name} could not sign in ({clip(' '.join(str(error).split()), 300)}). "
            f"Sign in with the cloud's own tool, or set {endpoint.key_envs[0]}.",
            "fatal",
        ) from None


def _httpx_of(sdk: ModuleType) -> ModuleType:
    """Older SDKs are built on httpx and newer ones on httpx2. Each takes only its own types."""
    packages = (base.__module__.partition(".")[0] for base in sdk.DefaultHttpxClient.__mro__)
    return sys.modules[next(name for name in packages if name.startswith("httpx"))]


class _Transport:
    """Adds the base URL's query, and routes by host, since a batch's results may be on another.

    Each thread has its own connections, because a shared pool polls all of them at every request.
    """

    def __init__(self, httpx: ModuleType, endpoint: Endpoint) -> None:
        self._routes: dict[tuple[int, str, bytes], Any] = {}
        self._httpx, self._tls = httpx, network.tls_context()
        self._base = httpx.URL(endpoint.url and endpoint.url_of(""))
        if endpoint.url:  # so that a bad proxy setting is reported before any call
            self._route(self._base)

    def _route(self, url: Any) -> Any:
        if (route := (threading.get_ident(), url.scheme, url.netloc)) not in self._routes:
            self._routes[route] = self._open(network.proxy_for(str(url)))
        return self._routes[route]

    def _open(self, proxy: str) -> Any:
        httpx = self._httpx
        if proxy.startswith("socks"):
            network.require_for_socks("socksio", "socksio")
        proxy_tls = self._tls if proxy.startswith("https:") else None
        return httpx.HTTPTransport(
            verify=self._tls,
            proxy=httpx.Proxy(proxy, ssl_context=proxy_tls) if proxy else None,
            socket_options=_KEEP_ALIVE,
        )

    def handle_request(self, request: Any) -> Any:
        url, base = request.url, self._base
        # The SDKs' `default_query` would re-encode the query, and send it to other hosts too.
        if (url.scheme, url.netloc) == (base.scheme, base.netloc) and base.query not in url.query:
            request.url = url.copy_with(query=b"&".join(filter(None, (base.query, url.query))))
        return self._route(url).handle_request(request)

    def close(self) -> None:
        for route in list(self._routes.values()):
            route.close()

    __del__ = close  # an SDK closes only the connections that it opened itself


def client_options(sdk: ModuleType, endpoint: Endpoint) -> Json:
    """The keywords that give either SDK's client our URL, headers, timeout and proxy."""
    httpx = _httpx_of(sdk)
    connect = min(network.CONNECT_SECONDS, endpoint.timeout)
    # Older SDKs replace a header of their own only if it is spelt in the same case.
    headers = {
        name if name.startswith(("anthropic-", "api-")) else name.title(): value
        for name, value in filled_headers(endpoint.headers).items()
    }
    return {
        "base_url": endpoint.base_url if endpoint.url else None,
        "default_headers": headers,
        "max_retries": 0,  # the retries are ours
        "timeout": httpx.Timeout(endpoint.timeout, connect=connect),
        "http_client": httpx.Client(transport=_Transport(httpx, endpoint), follow_redirects=True),
    }


@contextmanager
def translated_errors(sdk: ModuleType, endpoint: Endpoint) -> Iterator[None]:
    """Turns the SDK's errors into CallFailed."""
    httpx = _httpx_of(sdk)
    try:
        yield
    except sdk.APIStatusError as error:
        response = error.response
        text = endpoint.hide_query(response.text)
        raise from_status(endpoint, response.status_code, response.headers, text) from None
    except (sdk.APIConnectionError, httpx.HTTPError) as error:
        cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
        if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            raise network.not_connected(endpoint, cause) from None
        if isinstance(cause, httpx.TimeoutException) or isinstance(error, sdk.APITimeoutError):
            raise timed_out(endpoint.timeout) from None
        raise dropped(endpoint) from None


def exchange(
    sdk: ModuleType, endpoint: Endpoint, resource: Any, sent: Json, parse: Callable[[Json], Reply]
) -> Reply:
    """Sends one request through the SDK, and reads the raw body with `parse`."""
    started = time.monotonic()
    with translated_errors(sdk, endpoint), resource.create(**sent) as response:
        content = read_body(response.iter_bytes(), started, endpoint.timeout)
    return with_room(decode(endpoint, content, parse), response.headers)
