"""What a model spec such as `anthropic:claude-haiku-5-5` means, without connecting to anything."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from evalsheet.errors import InputError
from evalsheet.secrets import read_secret
from evalsheet.settings import Settings
from evalsheet.text import as_name, suggest


class Provider(NamedTuple):
    url: str = ""
    url_env: str = ""
    key_envs: tuple[str, ...] = ()
    cheap_model: str = ""


PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-haiku-5-5",
    ),
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "gpt-6-luna"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        cheap_model="gemini-3.5-flash-lite",
    ),
    "ollama": Provider("http://127.0.0.1:11434/v1"),
    "chat": Provider(),
}
RECORDINGS = "recorded.jsonl"
_FORMS = (
    "fake, anthropic:MODEL, openai:MODEL, gemini:MODEL, ollama:MODEL, chat:MODEL, column:NAME, "
    "python:FILE:FUNCTION or a URL"
)


@dataclass(frozen=True)
class Endpoint:
    """Holds the names of secrets and never their values, so it can be stored or sent."""

    provider: str
    model: str  # or the recordings, column, FILE:FUNCTION or URL
    folder: Path
    timeout: float = 60
    url: str = ""
    key_env: str = ""
    body: str = ""
    headers: Sequence[str] = ()
    flag: str = "--model"

    @property
    def name(self) -> str:
        if self.provider == "http":
            return public_url(self.model)
        default = (self.provider, self.model) == ("fake", RECORDINGS)
        return "fake" if default else f"{self.provider}:{self.model}"

    @property
    def is_api(self) -> bool:
        """A hosted or local language model, whose replies are cached and priced."""
        return self.provider in PROVIDERS

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def key_envs(self) -> tuple[str, ...]:
        return (
            (self.key_env,) if self.key_env else PROVIDERS.get(self.provider, Provider()).key_envs
        )

    def key(self) -> str:
        found = next(filter(None, map(read_secret, self.key_envs)), "")
        if self.key_envs and not found:
            raise InputError(
                f"{self.name} needs a key, and {self.key_envs[0]} is not set. Set it in the "
                "environment, or in a .env file beside the sheet (see .env.template)."
            )
        return found


def public_url(url: str) -> str:
    """Without the query, which may hold a secret."""
    return re.split("[?#]", url)[0]


def split_spec(spec: str) -> tuple[str, str]:
    provider, _, model = (part.strip() for part in spec.partition(":"))
    provider = provider.lower()
    if provider in ("http", "https"):
        return "http", spec.strip()
    if provider == "column":
        return provider, as_name(model)
    return provider, model or (RECORDINGS if provider == "fake" else "")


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


def _default_url(provider: str) -> str:
    if provider == "ollama" and (host := os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")):
        if "://" not in host:
            host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
        return host.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:") + "/v1"
    return os.environ.get(PROVIDERS[provider].url_env) or PROVIDERS[provider].url


def _endpoint(
    spec: str, flag: str, url: str, key_env: str, folder: Path, given: Settings
) -> Endpoint:
    provider, model = split_spec(spec)
    prefix = "--judge-" if flag == "--judge" else "--"
    known = (*PROVIDERS, "fake", "column", "python", "http")
    if provider not in known or not model:
        hint = suggest(provider, known) if model else ""
        raise InputError(f"{flag}: {spec} is not a model.{hint} Use {_FORMS}.")
    if key_env and not re.fullmatch(r"[A-Za-z_]\w{0,38}", key_env):
        raise InputError(f"{prefix}api-key-env takes a variable's name, such as MY_KEY, not a key.")
    if provider == "http":
        body = given.body if flag == "--model" else ""
        headers = given.header if flag == "--model" else ()
        url = _checked_url(model, flag)
        return Endpoint(provider, model, folder, given.timeout, url, key_env, body, headers, flag)
    if provider not in PROVIDERS:
        return Endpoint(provider, model, folder, given.timeout, flag=flag)
    if not (url := url or _default_url(provider)):
        raise InputError(f"{spec} needs its server: add {prefix}base-url http://HOST:PORT/v1.")
    url = _checked_url(url, f"{prefix}base-url").rstrip("/").removesuffix("/chat/completions")
    return Endpoint(provider, model, folder, given.timeout, url, key_env, flag=flag)


def model_endpoint(folder: Path, settings: Settings) -> Endpoint:
    url, key_env = settings.base_url, settings.api_key_env
    return _endpoint(settings.model, "--model", url, key_env, folder, settings)


def judge_endpoint(folder: Path, settings: Settings, baseline_judge: str = "") -> Endpoint:
    """`baseline_judge` is the baseline's, if it was live: another model should keep the grading."""
    provider, _ = split_spec(settings.model)
    if settings.judge:
        spec = settings.judge
    elif provider == "fake":
        spec = settings.model
    elif baseline_judge:
        spec = baseline_judge
    elif provider == "ollama":
        spec = settings.model
    elif provider in PROVIDERS and PROVIDERS[provider].cheap_model:
        spec = f"{provider}:{PROVIDERS[provider].cheap_model}"
    else:
        raise InputError(
            "This needs a judge, and none is named. Add --judge SPEC, such as "
            f"--judge anthropic:{PROVIDERS['anthropic'].cheap_model}."
        )
    judge_provider, _ = split_spec(spec)
    if judge_provider == "column":
        raise InputError("--judge: a column cannot judge. To grade with it, write your own @check.")
    # The model's key must never go to another server.
    beside_model = judge_provider == provider or (
        judge_provider == "chat" and provider not in PROVIDERS
    )
    shared = beside_model and not settings.judge_base_url and judge_provider != "http"
    url = settings.judge_base_url or (settings.base_url if shared else "")
    key_env = settings.judge_api_key_env or (
        settings.api_key_env if shared and provider != "http" else ""
    )
    return _endpoint(spec, "--judge", url, key_env, folder, settings)
