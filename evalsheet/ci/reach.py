"""What a suite calls, and which of it a hosted runner cannot reach, judged by spelling alone."""

import ipaddress
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from evalsheet.models.providers import Spec, parse_spec, public_url
from evalsheet.settings import Settings

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".corp", ".home.arpa")


def is_private(url: str) -> bool:
    try:
        host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
    except ValueError:
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_DOMAINS))


class Role(NamedTuple):
    name: str
    spec: Spec
    base_url: str
    key_env: str


def roles(s: Settings) -> list[Role]:
    """The model, and then the judge and the embedder, whose spec is blank if none is named."""
    return [
        Role("model", parse_spec(s.model), s.base_url, s.api_key_env),
        Role("judge", parse_spec(s.judge), s.judge_base_url, s.judge_api_key_env),
        Role("embedder", parse_spec(s.embedder), s.embedder_base_url, s.embedder_api_key_env),
    ]


def unreachable(settings: Settings) -> Iterator[str]:
    urls = {"cluster": settings.cluster}
    for role, (provider, target), base_url, _ in roles(settings):
        if provider.kind == "service":
            urls[role] = target
        elif provider.is_api:
            urls[role] = base_url or provider.url
    for role, url in urls.items():
        if is_private(url):
            yield (
                f"the {role} is at {public_url(url).rpartition('@')[2]}, where a hosted runner "
                "cannot reach it. Start it in the workflow, or set runs-on to a runner of your own."
            )
