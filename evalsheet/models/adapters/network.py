"""Which proxy a request goes through and which certificates are trusted, for both HTTP clients."""

import ipaddress
import logging
import os
import ssl
import sys
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from evalsheet.models.endpoint import Endpoint, is_loopback
from evalsheet.models.failures import CallFailed, unreachable
from evalsheet.models.providers import public_url

log = logging.getLogger("evalsheet")
CONNECT_SECONDS = 3
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_WRONG_HOST = (62, 64)  # OpenSSL's codes for a certificate of another name or address
_OUT_OF_DATE = (9, 10)  # and for one that is not valid yet, or has expired


def _in_listed_network(host: str, no_proxy: str) -> bool:
    """`NO_PROXY=10.0.0.0/8`, which the standard library does not understand."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def proxy_for(url: str) -> str:
    """The proxy's URL, which may hold a password, or nothing for a direct connection."""
    if is_loopback(url):
        return ""
    from urllib.request import getproxies, proxy_bypass

    target, proxies = urlsplit(url), getproxies()
    kind = target.scheme if proxies.get(target.scheme) else "all"
    if (
        not (proxy := proxies.get(kind, "").strip())
        or proxy_bypass(target.netloc)
        or _in_listed_network(target.hostname or "", proxies.get("no", ""))
    ):
        return ""
    with suppress(ValueError):
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        # With socks5h, both clients let the proxy resolve the host's name.
        scheme = "socks5h" if parts.scheme == "socks5" else parts.scheme
        if scheme in ("http", "https", "socks5h") and parts.hostname and parts.port != 0:
            return f"{scheme}://{parts.netloc}"
    raise CallFailed(
        f"{kind.upper()}_PROXY is not a proxy's URL. Write it as http://HOST:PORT (or https:// or "
        f"socks5://), or add {target.hostname} to NO_PROXY.",
        "fatal",
    )


def require_for_socks(module: str, package: str) -> None:
    """Stops the run if the package that a SOCKS proxy needs is not installed."""
    if not find_spec(module):
        raise CallFailed(
            f"The proxy is a SOCKS proxy, which needs `pip install {package}`. "
            "Or add the model's host to NO_PROXY.",
            "fatal",
        )


def tls_context() -> ssl.SSLContext:
    """A context that trusts the system's authorities, and those that the environment names."""
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        context = ssl.create_default_context()  # truststore would read the file at each handshake
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable in _CA_VARIABLES:
        for path in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            try:
                if os.path.isdir(path):
                    context.load_verify_locations(capath=path)
                else:
                    context.load_verify_locations(cafile=path)
            except OSError:
                log.warning(f"{variable} is ignored: no PEM certificate can be read from {path}.")
    return context


def _causes(error: BaseException) -> list[BaseException]:
    """Outermost first. Both clients wrap the socket's own error several times."""
    causes = [error]
    while (inner := causes[-1].__cause__ or causes[-1].__context__) and inner not in causes:
        causes.append(inner)
    return causes


def _refused_certificate(to: Endpoint, error: ssl.SSLCertVerificationError) -> CallFailed:
    code = getattr(error, "verify_code", None)
    if code in _WRONG_HOST:
        fix = "Put the host name that the certificate is for in the URL"
    elif code in _OUT_OF_DATE:
        fix = "Renew the server's certificate, or correct this machine's clock"
    else:
        fix = "If the server or a proxy has its own CA, set SSL_CERT_FILE to that CA's PEM file"
    why = str(getattr(error, "verify_message", error)).rstrip(".")
    message = f"The TLS certificate of {public_url(to.url)} is not trusted ({why}). {fix}."
    return CallFailed(message, "fatal")


def not_connected(to: Endpoint, error: BaseException) -> CallFailed:
    """Why no connection was made. A refused certificate is final, so it is not retried."""
    causes = _causes(error)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _refused_certificate(to, cause)
    why = str(next((cause for cause in causes if isinstance(cause, OSError)), error))
    if proxy := proxy_for(to.url):
        why += f", through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]}"
    return unreachable(to, why)
