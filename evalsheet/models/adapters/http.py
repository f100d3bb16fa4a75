"""POST over urllib3, for `chat:` and for services. It takes a third of an SDK's CPU."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions

from evalsheet.core.records import Json
from evalsheet.models.adapters import network
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import dropped, from_status, timed_out
from evalsheet.models.headers import filled_headers
from evalsheet.models.replies import read_body

_MOST_CONNECTIONS = 1024
NOT_CONNECTED = (exceptions.ConnectTimeoutError, exceptions.SSLError, exceptions.ProxyError)


class Response(NamedTuple):
    """The body and headers of a successful POST."""

    content: bytes
    headers: Mapping[str, str]


def pools_for(url: str) -> urllib3.PoolManager:
    """Connections to a server, through any proxy and with the certificates that are trusted."""
    proxy = network.proxy_for(url)
    needs_tls = url.lower().startswith("https:") or proxy.startswith("https:")
    tls = network.tls_context() if needs_tls else None
    options: Json = {"maxsize": _MOST_CONNECTIONS, "ssl_context": tls}
    if not proxy:
        return urllib3.PoolManager(**options)
    user, _, password = map(unquote, (urllib3.util.parse_url(proxy).auth or "").partition(":"))
    if proxy.startswith("socks"):
        network.require_for_socks("socks", "PySocks")
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(proxy, user or None, password or None, **options)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, proxy_ssl_context=tls, **options)


def chunks_of(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """The decoded body, in parts as they arrive."""
    while not response.closed and (chunk := response.read1(65536, decode_content=True)):
        yield chunk
    if "content-encoding" in response.headers:  # the decompressor may still hold some
        yield from iter(lambda: response.read(65536, decode_content=True), b"")


class Poster:
    """Call it with a JSON body to post that to one URL. Raises CallFailed."""

    def __init__(self, endpoint: Endpoint, url: str) -> None:
        self._endpoint = endpoint
        self._headers = {"content-type": "application/json"}
        if key := endpoint.key():
            self._headers["authorization"] = f"Bearer {key}"
        self._headers |= filled_headers(endpoint.headers)
        self._pool = pools_for(url).connection_from_url(url)
        forwarded = self._pool.proxy is not None and url.startswith("http:")
        self._target = url if forwarded else urllib3.util.parse_url(url).request_uri
        connect = min(network.CONNECT_SECONDS, endpoint.timeout)
        self._timeout = urllib3.Timeout(connect=connect, read=endpoint.timeout)
        self._never_retry = urllib3.Retry(False)

    def __call__(self, body: str) -> Response:
        endpoint, started = self._endpoint, time.monotonic()
        try:
            response = self._pool.urlopen(
                "POST",
                self._target,
                body.encode(),
                self._headers,
                self._never_retry,
                redirect=False,  # a redirect could take the key elsewhere
                assert_same_host=False,
                timeout=self._timeout,
                preload_content=False,
            )
            try:
                content = read_body(chunks_of(response), started, endpoint.timeout)
            except BaseException:
                response.close()
                raise
            finally:
                response.release_conn()
        except NOT_CONNECTED as error:
            raise network.not_connected(endpoint, error) from None
        except exceptions.ReadTimeoutError:
            raise timed_out(endpoint.timeout) from None
        except exceptions.HTTPError:
            raise dropped(endpoint) from None
        if not 200 <= response.status < 300:
            text = endpoint.hide_query(content.decode(errors="replace"))
            raise from_status(endpoint, response.status, response.headers, text)
        return Response(content, response.headers)
