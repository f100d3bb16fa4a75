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
from evalsheet.models.headers import parse_headers, shapes_reply, shaping_values
from evalsheet.models.providers import FAKE, PROVIDERS, Provider, Spec, parse_spec, public_url
from evalsheet.settings import CONTROL, EMBEDDER, JUDGE, MODEL, Named, Settings, settings_of
from evalsheet.settings import flag as settings_flag

_ROUTE = re.compile(r"/(chat/completions|responses|embeddings|(?<=/v1/)messages)$")
_SHORTEST_HIDDEN = 6  # a shorter value, such as 1 or true, is part of many messages


def is_loopback(url: str) -> bool:
    """Whether the URL is of this machine."""
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print http://0.0.0.0:8000


@dataclass(frozen=True)
class Endpoint:
    """Where and how one model is asked.

    Holds the names of secrets and never their values, so it can be stored or sent.
    """

    provider: Provider
    model: str  # or the recordings, column, FILE:FUNCTION or URL
    folder: Path
    timeout: float = 60
    url: str = ""  # as it was given, so its query may be secret: show `public_url(url)`
    key_env: str = ""
    body: str = ""
    headers: Sequence[str] = ()
    role: str = MODEL
    answer: str = ""  # the path of --answer, which finds the text in a stream
    import_path: Sequence[str] = ()  # added to a function's sys.path, on a cluster's worker
    moved: tuple[str, str] | None = None  # a function imports from the second folder, not the first

    @property
    def flag(self) -> str:
        """The flag that named it, for a message."""
        return settings_flag(self._named_by.spec)

    @property
    def key_flag(self) -> str:
        """The flag that names its key's variable."""
        return settings_flag(self._named_by.api_key_env)

    @property
    def _named_by(self) -> Named:
        return settings_of(MODEL if self.role == CONTROL else self.role)

    @property
    def spec(self) -> Spec:
        """Its provider and model."""
        return Spec(self.provider, self.model)

    @property
    def name(self) -> str:
        """Its spec as text, with no secret in it."""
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
        """The URL of one route of the API, with the query that was given."""
        query = urlsplit(self.url).query
        return f"{self.base_url}{route}?{query}" if query else self.base_url + route

    def hide_query(self, text: str) -> str:
        """The text without the query's values, since a server's error may quote its URL."""
        sent = [pair.split("=", 1)[-1] for pair in urlsplit(self.url).query.split("&")]
        values = {*sent, *map(unquote, sent), *map(unquote_plus, sent)}
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, "[hidden]")
        return text

    @property
    def is_local(self) -> bool:
        """Whether the server is on this machine."""
        return is_loopback(self.url)

    @property
    def key_envs(self) -> tuple[str, ...]:
        """The variables that may hold its key, in order of preference."""
        return (self.key_env,) if self.key_env else self.provider.key_envs

    def key(self) -> str:
        """The key, or nothing if none is needed. Raises InputError if it is not set."""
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


def checked_url(url: str, flag: str) -> str:
    """The URL, if it is one. `flag` names it in the InputError."""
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


def _server(role: str, provider: Provider, given: Settings) -> tuple[str, str, Sequence[str]]:
    """A role's URL, key variable and headers. It has the model's only if they go nowhere else."""
    own, model = given.named(role), parse_spec(given.model).provider
    if role == MODEL:
        return own.base_url, own.api_key_env, given.header
    # Beside a model that is no API, --base-url can only be meant for a judge that needs one.
    needs_it = role == JUDGE and provider.is_api and not (provider.url or provider.url_env)
    if own.base_url or not (provider == model or (needs_it and not model.is_api)):
        return own.base_url, own.api_key_env, ()
    key_env = own.api_key_env or ("" if model.kind == "service" else given.api_key_env)
    return given.base_url, key_env, given.header if model.is_api else ()


def _endpoint(role: str, spec: str, folder: Path, given: Settings) -> Endpoint:
    provider, model = parse_spec(spec)
    flag, url_flag, key_flag = map(settings_flag, settings_of(role))
    url, key_env, headers = _server(role, provider, given)
    if provider.name not in PROVIDERS or not model:
        hint = suggest(provider.name, PROVIDERS) if model else ""
        *forms, last = (known.form for known in PROVIDERS.values() if known.form)
        raise InputError(f"{flag}: {spec} is not a model.{hint} Use {', '.join(forms)} or {last}.")
    if key_env and not re.fullmatch(r"[A-Za-z_]\w{0,38}", key_env):
        raise InputError(f"{key_flag} takes a variable's name, such as MY_KEY, not a key.")
    if provider.kind == "command" and given.cluster:
        raise InputError("A command cannot be sent to a cluster. Drop --cluster.")
    if provider.is_opaque:
        body, answer = (given.body, given.answer) if role == MODEL else ("", "")
        url = checked_url(model, flag) if provider.kind == "service" else ""
        found = Endpoint(provider, model, folder, given.timeout, url, key_env, body, headers, role)
        return replace(found, answer=answer)
    if provider.kind == "callable" and given.cluster:
        raise InputError("A callable cannot be sent to a cluster. Name it as python:FILE:FUNCTION.")
    if not provider.is_api:
        return Endpoint(provider, model, folder, given.timeout, role=role)
    parse_headers(headers)
    if url := url or _default_url(provider):
        url = checked_url(url, url_flag)
    elif not provider.url_from_region:
        fix = f"set {provider.url_env}, or " if provider.url_env else ""
        raise InputError(f"{spec} needs its server: {fix}add {url_flag} http://HOST:PORT/v1.")
    return Endpoint(provider, model, folder, given.timeout, url, key_env, "", headers, role)


def model_endpoint(folder: Path, settings: Settings) -> Endpoint:
    """Where the model under test is asked. Raises InputError."""
    return _endpoint(MODEL, settings.model, folder, settings)


def filed_servers(model: str, keys: Json) -> dict[str, str]:
    """The model's server by these keys of evalsheet.toml, if no flag or variable chose another."""
    provider, name = parse_spec(model)
    url, headers = keys.get("base_url") or provider.url, keys.get("header", ())
    server = Endpoint(provider, name, Path(), url=url, headers=headers).server
    return {"model": server} if server else {}


def _replay_of(settings: Settings) -> str:
    """The spec of the recordings that this run plays back, which answer for its graders too."""
    provider = parse_spec(settings.model).provider
    if settings.replay and provider.is_process:
        return Spec(FAKE, settings.replay).name
    return settings.model if provider.kind == "replay" else ""


def judge_endpoint(folder: Path, settings: Settings, baseline_judge: str = "") -> Endpoint:
    """Where the judge is asked. Raises InputError.

    If none is named, it is `baseline_judge`, so that a change of model keeps the grading. Without
    that, it is the provider's cheap model.
    """
    provider = parse_spec(settings.model).provider
    if settings.judge:
        spec = settings.judge
    elif replay := _replay_of(settings):
        spec = replay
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
    if parse_spec(spec).provider.kind == "column":
        raise InputError("--judge: a column cannot judge. To grade with it, write your own @check.")
    return _endpoint(JUDGE, spec, folder, settings)


def embedder_endpoint(folder: Path, settings: Settings) -> Endpoint:
    """Where the embedder is asked. Raises InputError."""
    spec = settings.embedder or _replay_of(settings)
    provider = parse_spec(spec).provider
    if not (provider.embeds or provider.kind == "replay"):
        forms = ", ".join(known.form for known in PROVIDERS.values() if known.embeds)
        fault = f"--embedder: {public_url(spec)} gives no embeddings" if spec else "None is named"
        raise InputError(
            f"The check similar needs an embedding model. {fault}. Add --embedder SPEC, such as "
            f"--embedder ollama:all-minilm. It takes {forms}."
        )
    endpoint = _endpoint(EMBEDDER, spec, folder, settings)
    return replace(endpoint, provider=provider.for_embeddings) if provider.embeds else endpoint
