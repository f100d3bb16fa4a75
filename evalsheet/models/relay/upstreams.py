"""The variables by which an application finds its providers, and where they pointed before."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evalsheet.core.files import read_text, shown
from evalsheet.errors import InputError
from evalsheet.models.endpoint import Endpoint, checked_url
from evalsheet.models.providers import PROVIDERS

_PLACEHOLDER = "unused"


class _Client(NamedTuple):
    provider: str
    variables: Sequence[str]  # the official SDK's, and then those of frameworks
    url: str
    path: str = ""  # what its SDK expects a base URL to end with


_CLIENTS = (
    _Client("openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), PROVIDERS["openai"].url, "/v1"),
    _Client(
        "anthropic",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        PROVIDERS["anthropic"].url,
    ),
    _Client("gemini", ("GOOGLE_GEMINI_BASE_URL",), "https://generativelanguage.googleapis.com"),
)


class Upstream(NamedTuple):
    """One variable, and the provider's address that it stood for."""

    variable: str
    path: str
    endpoint: Endpoint

    def route_of(self, path: str) -> str:
        """A path that the application asked for, as the provider's route."""
        route = path.removeprefix(self.path)
        # Vercel's SDK expects Anthropic's /v1 in the base URL, and the official one adds it.
        added = self.endpoint.provider.added_path
        return route if route.startswith(added) else added + route


def _require_no_hidden_gateway(places: Sequence[Path], unset: Sequence[str]) -> None:
    """Our variable would win over the application's own .env, and send its key elsewhere."""
    assignment = re.compile(rf"(?m)^\s*(?:export\s+)?({'|'.join(unset)})\s*=\s*['\"]?http")
    folders = dict.fromkeys(folder for place in places for folder in (place, *place.parents))
    for file in (folder / name for folder in folders for name in (".env", ".env.local")):
        readable = unset and os.path.isfile(file) and os.access(file, os.R_OK)
        if readable and (found := assignment.search(read_text(file))):
            raise InputError(
                f"{shown(file)} sets {found[1]}, and the relay has to know that address. Set it "
                "in the suite's own .env too, or in the environment."
            )


def find_upstreams(application: Endpoint) -> list[Upstream]:
    """Where each variable points now. Raises InputError if that cannot be told."""
    folder = application.folder
    named = (folder / word for word in re.split(r"[\s:'\"]+", application.model) if word)
    places = [folder, *(path.resolve().parent for path in named if os.path.isfile(path))]

    def upstreams(client: _Client) -> Iterator[Upstream]:
        given = {
            name: url for name in client.variables if (url := os.environ.get(name, "").strip())
        }
        _require_no_hidden_gateway(places, [] if given else client.variables)
        for name in client.variables:
            # Libraries fall back on each other's variables, and a gateway's key must stay with it.
            source = name if name in given else next(iter(given), name)
            url = checked_url(given.get(source, client.url), source)
            yield Upstream(
                name, client.path, Endpoint(PROVIDERS[client.provider], "", folder, url=url)
            )

    return [upstream for client in _CLIENTS for upstream in upstreams(client)]


def environment_for(
    address: str, upstreams: Sequence[Upstream], *, keyless: bool
) -> dict[str, str]:
    """This process's environment, with each variable pointing under `address`."""
    found = dict(os.environ)
    for number, upstream in enumerate(upstreams):
        found[upstream.variable] = f"{address}/{number}{upstream.path}"
        keys = upstream.endpoint.key_envs
        if keyless and not any(map(found.get, keys)):
            found[keys[0]] = _PLACEHOLDER
    for name in ("no_proxy", "NO_PROXY"):
        listed = os.environ.get(name) or os.environ.get(name.swapcase(), "")
        found[name] = listed if listed == "*" else ",".join(filter(None, (listed, "127.0.0.1")))
    return found
