"""Settings, from the environment first and then `.env`. `.env.template` describes them."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from assistant.contract import SettingsError

HOME = Path(__file__).resolve().parent.parent
DEFAULT_MODELS = {
    "recorded": "",
    "ollama": "smollm2",
    "anthropic": "claude-haiku-5-5",
    "openai": "gpt-6-luna",
}
KEY_NAMES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}


@dataclass(frozen=True)
class Settings:
    provider: str
    model: str
    base_url: str
    api_key: str = field(repr=False)
    max_calls: int
    rerank: bool
    record: bool

    @property
    def hosted(self) -> bool:
        return self.provider in KEY_NAMES


def read_settings() -> Settings:
    try:
        values = {**dotenv_values(HOME / ".env", encoding="utf-8-sig"), **os.environ}
    except UnicodeDecodeError:
        raise SettingsError(".env is not UTF-8: save it as UTF-8") from None

    def get(name: str, default: str = "", *choices: str) -> str:
        value = (values.get(name) or "").strip() or default
        if choices and value not in choices:
            raise SettingsError(f"{name} must be one of: {', '.join(choices)}")
        return value

    provider = get("ASSISTANT_PROVIDER", "recorded", *DEFAULT_MODELS)
    api_key = get(KEY_NAMES[provider]) if provider in KEY_NAMES else ""
    if provider in KEY_NAMES and not api_key:
        raise SettingsError(f"{KEY_NAMES[provider]} is not set: put it in .env")
    max_calls = get("ASSISTANT_MAX_CALLS", "200")
    if not max_calls.isdecimal():
        raise SettingsError("ASSISTANT_MAX_CALLS must be a whole number, such as 200")
    return Settings(
        provider=provider,
        model=get("ASSISTANT_MODEL", DEFAULT_MODELS[provider]),
        base_url=get("ASSISTANT_BASE_URL"),
        api_key=api_key,
        max_calls=int(max_calls),
        rerank=get("ASSISTANT_RERANK", "no", "yes", "no") == "yes",
        record=get("ASSISTANT_RECORD", "no", "yes", "no") == "yes",
    )
