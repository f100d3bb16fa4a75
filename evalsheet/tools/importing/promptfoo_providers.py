"""promptfoo's providers, as keys of evalsheet.toml."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from evalsheet.core import params
from evalsheet.core.records import Json
from evalsheet.errors import InputError
from evalsheet.tools.importing.promptfoo import CannotCarry
from evalsheet.tools.importing.promptfoo_files import Config, as_cell, as_list

_ID = re.compile(
    r"(openai|anthropic|google|ollama|openrouter|groq):(?:(chat|responses|messages):)?"
    r"(?!(?:completion|embeddings?|assistant|image|realtime|moderation|live|agents):)(.+)"
)
_OPENAI = "https://api.openai.com/v1"
_SERVERS = {"openrouter": "https://openrouter.ai/api/v1", "groq": "https://api.groq.com/openai/v1"}
_REASONING = re.compile(r"o\d|gpt-(?:[5-9]|\d\d(?!-turbo))")
_NO_TEMPERATURE = re.compile(r"claude-[a-z]+-(?:4-[7-9]|[5-9])\b")
_THINKS = re.compile(r"claude-[a-z]+-[5-9]\b")  # promptfoo allows these twice the tokens
_LIMITS = (*params.TOKEN_LIMITS, "maxOutputTokens", "num_predict")
_SENT = {"top_p", "top_k", "seed", "stop", "stop_sequences", "thinking", "tool_choice"}
_SENT |= {"frequency_penalty", "presence_penalty", "response_format", "reasoning_effort"}


@dataclass(frozen=True)
class Provider:
    """A provider's name and settings, and the code that changes its replies, if any."""

    label: str
    settings: Json
    transform: str = ""


def read_providers(config: Config) -> list[Provider]:
    """The providers that carry over."""
    items, providers = [], []
    for item in as_list(config.values.get("providers", config.values.get("targets"))):
        try:
            items += as_list(config.loaded(item))
        except CannotCarry as error:
            config.lose("providers", "id", item, f"{error}; name it with --model python: or exec:")
    for number, item in enumerate(items, 1):
        if provider := read_provider(config, item, f"provider {number}"):
            providers.append(provider)
    return providers


def read_provider(config: Config, item: Any, place: str) -> Provider | None:
    """One provider, or None if we have none like it."""
    entry = {"id": item} if isinstance(item, str) else config.table(item, place)
    if "id" not in entry and len(entry) == 1:  # the id is the key
        [(name, options)] = entry.items()
        entry = config.table(options, place) | {"id": name}
    if not (match := _ID.fullmatch(name := as_cell(entry.get("id")))):
        why = "no model here is like it; set `model` in evalsheet.toml"
        config.lose(place, "id", name.partition("?")[0], why)
        return None
    for key in sorted(entry.keys() - {"id", "label", "config", "transform"}):
        config.lose(place, key, "", "it has no counterpart")
    settings = _settings(config, place, match, config.table(entry.get("config"), place))
    return Provider(
        as_cell(entry.get("label")) or match[3], settings, as_cell(entry.get("transform"))
    )


def _openai_url() -> str:
    """Where promptfoo would send it. Blank if that URL may hold a secret, which no file may."""
    url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE_URL") or _OPENAI
    return "" if re.search("[@?]", url) else url


def _settings(config: Config, place: str, match: re.Match[str], given: dict[str, Any]) -> Json:
    family, api, model = match.groups("")
    host = given.pop("apiHost", "")
    url = as_cell(given.pop("apiBaseUrl", host and f"https://{host}/v1"))
    if "{{" in url:
        config.lose(place, "apiBaseUrl", url, "it is a template; correct base_url before you run")
    url, key = url or _SERVERS.get(family, ""), as_cell(given.pop("apiKeyEnvar", ""))
    limits = [given.pop(name) for name in _LIMITS if name in given]
    temperature, bare = given.pop("temperature", None), given.pop("omitDefaults", False)
    reasons = family == "openai" and _REASONING.match(model)
    if temperature is None and not (bare or reasons or family in ("google", "ollama")):
        temperature = None if "thinking" in given or _NO_TEMPERATURE.match(model) else 0
    if not limits and (bare or reasons or family in ("google", "ollama")):
        config.note(place, "replies are limited to 1,024 tokens; max_tokens raises that")
    sent = []
    for name, value in (config.table(given.pop("passthrough", None), place) | given).items():
        try:
            if name in given and name not in _SENT:
                raise CannotCarry("it is not sent; see `evalsheet run --help` for a counterpart")
            line = f"{name}={json.dumps(config.loaded(value), default=str)}"
            params.combine({}, [line], "param")
            sent.append(line)
        except (CannotCarry, InputError) as error:
            config.lose(place, f"config.{name}", "", error)  # the value may be a secret

    ours = {"google": "gemini"}.get(family, family)
    if family in _SERVERS or (family == "openai" and api != "responses" and (url or sent)):
        if not url:
            url = _openai_url()
            config.note(place, f"base_url is {url or 'not set'}; correct it if you use a gateway")
        ours, key = "chat", key or f"{family.upper()}_API_KEY"
    elif family == "openai" and api != "responses":
        config.note(place, "openai: sends the same messages through the Responses API")
    settings = {"model": f"{ours}:{model}", "base_url": url, "api_key_env": key}
    limits.append(2048 if _THINKS.match(model) else 1024)
    numbers = {"max_tokens": limits[0], "temperature": temperature}
    return {k: v for k, v in (settings | numbers).items() if v not in ("", None)} | {"param": sent}
