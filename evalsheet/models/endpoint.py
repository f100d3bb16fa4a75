"""Where a model is asked: its URL, key and headers, worked out without connecting to anything."""

import ipaddress
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

from evalsheet.core.records import Json
from evalsheet.core.secrets import read_secret
from evalsheet.core.text import digest, suggest
from evalsheet.errors import InputError
from evalsheet.models.providers import PROVIDERS, Provider, Spec, parse_spec, public_url
from evalsheet.settings import Settings

# `--header`: lines whose secrets come from the environment.

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_CARRIES_SECRET = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)
_ONLY_AUTHENTICATES = re.compile(
    r"(?i)(?:.*[-_])?(?:auth|authorization|token|secret|password"
    r"|(?:access|api|auth|gateway|secret|subscription)[-_]?key)|(?:x-)?key"
)
_OF_THE_MESSAGE = ("content-length", "transfer-encoding")


def shapes_reply(line: str) -> bool:
    """Any header may choose a route or a model, unless its name says that it only signs in."""
    return not _ONLY_AUTHENTICATES.fullmatch(line.partition(":")[0].strip())


def shaping_values(lines: Sequence[str]) -> list[str]:
    """To be hashed, since they may be secret. A variable that is not set yet is no error here."""
    shaping = (line.strip() for line in lines if shapes_reply(line))
    return sorted(_VARIABLE.sub(lambda m: os.environ.get(m[1] or m[2], ""), s) for s in shaping)


def _variable(match: re.Match[str]) -> str:
    if not (value := read_secret(name := match[1] or match[2])):
        raise InputError(f"--header uses {name}, which is not set. Set it, or put it in .env.")
    return value


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    """By lower-case name, with the variables not filled in yet."""
    found = {}
    for line in lines:
        match = re.fullmatch(r"\s*([A-Za-z0-9_-]+)\s*:([ -~]+)", line)
        if not match:
            raise InputError("--header must be one line of ASCII, as 'X-Api-Key: ${MY_KEY}'.")
        if match[1].lower() in _OF_THE_MESSAGE:
            raise InputError(f"--header {match[1]}: it is set for each request. Remove it.")
        if _CARRIES_SECRET.search(match[1]) and not _VARIABLE.search(match[2]):
            raise InputError(
                f"--header {match[1]}: take the secret from the environment. "
                f"Write '{match[1]}: ${{MY_KEY}}', in single quotes so that the shell leaves it."
            )
        found[match[1].lower()] = match[2].strip()
    return found


def filled_headers(lines: Sequence[str]) -> dict[str, str]:
    return {name: _VARIABLE.sub(_variable, text) for name, text in parse_headers(lines).items()}


# What a model spec such as `anthropic:claude-haiku-5-5` means, without connecting to anything.

_ROUTE = re.compile(r"/(chat/completions|responses|embeddings|(?<=/v1/)messages)$")
_SHORTEST_HIDDEN = 6  # a shorter value, such as 1 or true, is part of many messages


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print http://0.0.0.0:8000


@dataclass(frozen=True)
class Endpoint:
    """Holds the names of secrets and never their values, so it can be stored or sent."""

    provider: Provider
    model: str  # or the recordings, column, FILE:FUNCTION or URL
    folder: Path
    timeout: float = 60
    url: str = ""  # as it was given, so its query may be secret: show `public_url(url)`
    key_env: str = ""
    body: str = ""
    headers: Sequence[str] = ()
    flag: str = "--model"
    import_path: Sequence[str] = ()  # added to a function's sys.path, on a cluster's worker
    moved: tuple[str, str] | None = None  # a function imports from the second folder, not the first

    @property
    def spec(self) -> Spec:
        return Spec(self.provider, self.model)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def identity(self) -> list[str]:
        """Which model this is, for the cache and the batch ledger. Their formats include it."""
        url = self.url.rstrip("/").removesuffix("/chat/completions")
        routing = self._routing if self.provider.is_api else []
        return [self.provider.name, url, self.model, *([digest(routing)] if routing else [])]

    @property
    def _routing(self) -> list[str]:
        """What else may choose who answers: headers, and a cloud's region and project."""
        inherited = os.environ.get(self.provider.headers_env, "").splitlines()
        place = (os.environ.get(name, "") for name in self.provider.needs)
        return [*shaping_values([*self.headers, *filter(str.strip, inherited)]), *place]

    @property
    def server(self) -> str:
        """A fingerprint of where an API is asked, which a baseline may hold. Blank for the rest."""
        if not self.provider.is_api:
            return ""
        query = parse_qsl(urlsplit(self.url).query)
        routes = [pair for pair in query if pair[0] != "key" and shapes_reply(pair[0])]
        return digest([self.provider.name, self.base_url, routes, self._routing])[:12]

    @property
    def base_url(self) -> str:
        """An API's URL without the query, or the end of the path that its client adds again."""
        parts = urlsplit(self.url)
        path = _ROUTE.sub("", parts.path.rstrip("/")).removesuffix(self.provider.added_path)
        return f"{parts.scheme}://{parts.netloc}{path}"

    def url_of(self, route: str) -> str:
        query = urlsplit(self.url).query
        return f"{self.base_url}{route}?{query}" if query else self.base_url + route

    def hide_query(self, text: str) -> str:
        """For a server's error message, which may quote the URL that it was asked for."""
        sent = [pair.split("=", 1)[-1] for pair in urlsplit(self.url).query.split("&")]
        values = {*sent, *map(unquote, sent), *map(unquote_plus, sent)}
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, "[hidden]")
        return text

    @property
    def is_local(self) -> bool:
        return is_loopback(self.url)

    @property
    def key_envs(self) -> tuple[str, ...]:
        return (self.key_env,) if self.key_env else self.provider.key_envs

    def key(self) -> str:
        found = next(filter(None, map(read_secret, self.key_envs)), "")
        module = "" if self.key_env else self.provider.credential_module
        if self.key_envs and not found and not (module and _is_installed(module)):
            extra = f' To sign in without one, install "evalsheet[{self.provider.name}]".'
            raise InputError(
                f"{self.name} needs a key, and {self.key_envs[0]} is not set. Set it in the "
                "environment, or in a .env file beside the sheet (see .env.template)."
                + (extra if module else "")
            )
        return found


def _is_installed(module: str) -> bool:
    with suppress(ModuleNotFoundError):  # of the package that it is in
        return find_spec(module) is not None
    return False


def _checked_url(url: str, flag: str) -> str:
    try:
        parts = urlsplit(url)
        fine = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fine = False
    if "@" in "".join(url.split("/")[:3]):
        raise InputError(f"{flag}: take the password out of the URL, and put it in a variable.")
    if not fine or re.search(r"\s", url):
        raise InputError(
            f"{flag}: {public_url(url)} is not a URL such as http://localhost:8000/v1."
        )
    return url


def _default_url(provider: Provider) -> str:
    if host := os.environ.get(provider.host_env, "").strip().rstrip("/"):
        usual = urlsplit(provider.url)
        if "://" not in host:
            host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:{usual.port}"
        return host.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:") + usual.path
    return os.environ.get(provider.url_env) or provider.url


def _endpoint(
    spec: str,
    flag: str,
    url: str,
    key_env: str,
    headers: Sequence[str],
    folder: Path,
    given: Settings,
) -> Endpoint:
    provider, model = parse_spec(spec)
    prefix = "--" if flag == "--model" else f"{flag}-"
    if provider.name not in PROVIDERS or not model:
        hint = suggest(provider.name, PROVIDERS) if model else ""
        *forms, last = (known.form for known in PROVIDERS.values() if known.form)
        raise InputError(f"{flag}: {spec} is not a model.{hint} Use {', '.join(forms)} or {last}.")
    if key_env and not re.fullmatch(r"[A-Za-z_]\w{0,38}", key_env):
        raise InputError(f"{prefix}api-key-env takes a variable's name, such as MY_KEY, not a key.")
    if provider.kind == "service":
        body = given.body if flag == "--model" else ""
        url = _checked_url(model, flag)
        return Endpoint(provider, model, folder, given.timeout, url, key_env, body, headers, flag)
    if provider.kind == "callable" and given.cluster:
        raise InputError("A callable cannot be sent to a cluster. Name it as python:FILE:FUNCTION.")
    if not provider.is_api:
        return Endpoint(provider, model, folder, given.timeout, flag=flag)
    parse_headers(headers)
    if url := url or _default_url(provider):
        url = _checked_url(url, f"{prefix}base-url")
    elif not provider.url_from_region:
        fix = f"set {provider.url_env}, or " if provider.url_env else ""
        raise InputError(f"{spec} needs its server: {fix}add {prefix}base-url http://HOST:PORT/v1.")
    return Endpoint(provider, model, folder, given.timeout, url, key_env, "", headers, flag)


def model_endpoint(folder: Path, settings: Settings) -> Endpoint:
    url, key_env = settings.base_url, settings.api_key_env
    return _endpoint(settings.model, "--model", url, key_env, settings.header, folder, settings)


def filed_servers(model: str, keys: Json) -> dict[str, str]:
    """The model's server by these keys of evalsheet.toml, if no flag or variable chose another."""
    provider, name = parse_spec(model)
    url, headers = keys.get("base_url") or provider.url, keys.get("header", ())
    server = Endpoint(provider, name, Path(), url=url, headers=headers).server
    return {"model": server} if server else {}


def judge_endpoint(folder: Path, settings: Settings, baseline_judge: str = "") -> Endpoint:
    """`baseline_judge` is the baseline's, if it was live: another model should keep the grading."""
    provider = parse_spec(settings.model).provider
    if settings.judge:
        spec = settings.judge
    elif provider.kind == "replay":
        spec = settings.model
    elif baseline_judge:
        spec = baseline_judge
    elif provider.start_command:
        spec = settings.model
    elif provider.judge:
        spec = Spec(provider, provider.judge).name
    else:
        example = next(Spec(known, known.judge) for known in PROVIDERS.values() if known.judge)
        raise InputError(
            "This needs a judge, and none is named. Add --judge SPEC, such as "
            f"--judge {example.name}."
        )
    judge = parse_spec(spec).provider
    if judge.kind == "column":
        raise InputError("--judge: a column cannot judge. To grade with it, write your own @check.")
    # The judge shares --base-url, its key and its headers only if they go to no other server.
    base_url_is_for_judge = judge.is_api and not (judge.url or judge.url_env or provider.is_api)
    shared = (judge == provider or base_url_is_for_judge) and not settings.judge_base_url
    url = settings.judge_base_url or (settings.base_url if shared else "")
    key_env = settings.judge_api_key_env or (
        settings.api_key_env if shared and provider.kind != "service" else ""
    )
    headers = settings.header if shared and provider.is_api else ()
    return _endpoint(spec, "--judge", url, key_env, headers, folder, settings)


def embedder_endpoint(folder: Path, settings: Settings) -> Endpoint:
    model = parse_spec(settings.model).provider
    spec = settings.embedder or (settings.model if model.kind == "replay" else "")
    provider = parse_spec(spec).provider
    if not (provider.embeds or provider.kind == "replay"):
        forms = ", ".join(known.form for known in PROVIDERS.values() if known.embeds)
        fault = f"--embedder: {public_url(spec)} gives no embeddings" if spec else "None is named"
        raise InputError(
            f"The check similar needs an embedding model. {fault}. Add --embedder SPEC, such as "
            f"--embedder ollama:all-minilm. It takes {forms}."
        )
    # As for the judge, the model's URL, key and headers are shared only with the same provider.
    shared = provider == model and not settings.embedder_base_url
    url = settings.embedder_base_url or (settings.base_url if shared else "")
    key_env = settings.embedder_api_key_env or (settings.api_key_env if shared else "")
    headers = settings.header if shared else ()
    endpoint = _endpoint(spec, "--embedder", url, key_env, headers, folder, settings)
    return replace(endpoint, provider=provider.for_embeddings) if provider.embeds else endpoint
