"""Every setting, defined once: as a flag, a key of evalsheet.toml and a keyword of `run()`."""

import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from evalsheet.core import params
from evalsheet.core.files import read_text
from evalsheet.core.records import Json
from evalsheet.core.text import clip, suggest
from evalsheet.errors import InputError

FILE = "evalsheet.toml"
SUITE = "What to run"
# Who may be asked in a run. Each role has a spec, a server and a key: see `Settings.named`.
MODEL, JUDGE, EMBEDDER = ROLES = ("model", "judge", "embedder")
CONTROL = "control"  # the model's old version, which the gate asks with the model's own settings
Groups = Mapping[str, Sequence[str]]  # names of settings, under the titles that --help gives them


class Named(NamedTuple):
    """What the settings say of one role. A part that they leave out is blank."""

    spec: str
    base_url: str
    api_key_env: str


def settings_of(role: str) -> Named:
    """The names of a role's own settings, such as judge_base_url."""
    prefix = "" if role == MODEL else f"{role}_"
    return Named(role, f"{prefix}base_url", f"{prefix}api_key_env")


@dataclass(frozen=True)
class Option:
    """One setting's type, limits and help, from which its flag and key are made."""

    kind: type
    metavar: str
    help: str
    least: float = 0
    most: float = math.inf
    choices: tuple[str, ...] = ()
    word: str = ""  # what may stand in place of a number
    item_fits: Callable[[object], bool] = lambda item: True  # for a table, which `help` describes
    one_off: bool = False  # an action, which must not repeat itself from a settings file
    has_negation: bool = False  # it has a --no- flag too
    group: str = ""  # SUITE or a role. Some commands take a whole group
    tracked: bool = False  # it shapes the results, so summary.json records it
    local: bool = False  # it shapes them too, but belongs to one machine and is not recorded
    sent: bool = False  # it goes into each request, and so into the cache's and recordings' keys

    def problem(self, value: object) -> str:
        """What the value should have been, or nothing if it is fine."""
        if self.choices:
            return "" if value in self.choices else f"one of {', '.join(map(repr, self.choices))}"
        if self.word and value == self.word:
            return ""
        if self.kind in (int, float):
            number = value if isinstance(value, int | float) else math.nan
            if type(value) in (int, self.kind) and self.least <= number <= min(self.most, 1e15):
                return ""
            span = f"to {self.most:g}" if math.isfinite(self.most) else "up"
            wanted = f"a {'whole ' if self.kind is int else ''}number from {self.least:g} {span}"
            return f"{wanted}, or {self.word}" if self.word else wanted
        if self.kind is list:
            texts = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
            return "" if texts else "a list of texts"
        if self.kind is dict:
            fits = isinstance(value, dict) and all(map(self.item_fits, value.values()))
            return "" if fits else self.help
        if self.kind is bool:
            return "" if isinstance(value, bool) else "true or false"
        return "" if isinstance(value, str) and value else "text that is not empty"


_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_long", "request")
_PRICE = (
    'a table such as prices."chat:m" = {input = 0.1, output = 0.5}, in USD a million tokens. It '
    f"may add {', '.join(_RATES[2:])}, and such a table under the name of a tier"
)
_PARAMS = "a table, such as [params] with seed = 7"
_VARIANTS = 'tables, such as [variants.cheap] with model = "openai:gpt-6-luna"'


def _is_price(price: object, *, of_tier: bool = False) -> bool:
    """Any key that is not a rate names a tier, and holds that tier's rates."""
    if not (isinstance(price, dict) and {"input", "output"} <= price.keys()):
        return False
    return all(
        not Option(float, "", "").problem(value)
        if name in _RATES
        else not of_tier and _is_price(value, of_tier=True)
        for name, value in price.items()
    )


def _option(default: Any, kind: type, metavar: str, help: str, **rules: Any) -> Any:
    return field(default=default, metadata={"option": Option(kind, metavar, help, **rules)})


_suite = partial(_option, group=SUITE, tracked=True)
_model = partial(_option, group=MODEL)
_judge = partial(_option, group=JUDGE)
_embedder = partial(_option, group=EMBEDDER)
_REQUEST = {"tracked": True, "sent": True}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The value of every setting. To add one, add a field, and name it in an OF_ group below."""

    tests: str = _suite("", str, "PATH", "the sheet (default: tests.csv, or else tests.xlsx)")
    prompt: str = _suite("", str, "PATH", "text, Jinja or chat messages (default: prompts/v1.txt)")
    system: str = _suite("", str, "PATH", "a system prompt, which is a template too")
    tools: str = _suite("", str, "FILE", "JSON tool definitions to offer; calls are never run")
    encoding: str = _suite("utf-8", str, "NAME", "the encoding of a CSV sheet")
    extract: str = _suite("", str, "REGEX", "grade group 1 of the last match, not the whole reply")
    answer: str = _suite("", str, "PATH", "grade this part of a JSON reply, such as data.answer")
    watch: Sequence[str] | None = _option(
        None, list, "GLOB", "more files whose change makes results stale (repeatable)", tracked=True
    )
    only: Sequence[str] = _option(
        (), list, "ID_OR_CATEGORY", "just these cases, by name or glob (repeatable)", one_off=True
    )
    failed: bool = _option(
        False, bool, "", "just the cases that failed or erred in the last run", one_off=True
    )
    limit: int | None = _option(
        None, int, "N", "just a sample of N cases, the same each time", least=1, one_off=True
    )

    model: str = _model(
        "fake",
        str,
        "SPEC",
        "fake[:PATH], anthropic:M, openai:M, gemini:M, ollama:M, chat:M, azure:M, bedrock:M, "
        "vertex:M, column:NAME, python:FILE:FUNCTION, exec:COMMAND or a URL",
        tracked=True,
    )
    base_url: str = _model("", str, "URL", "the model's server; chat: needs one", local=True)
    api_key_env: str = _model("", str, "NAME", "the environment variable that holds its key")
    max_tokens: int = _model(
        1024, int, "N", "the longest reply, reasoning included", least=1, **_REQUEST
    )
    temperature: float | None = _model(None, float, "T", "sent only if given", most=2, **_REQUEST)
    param: Sequence[str] = _model(
        (), list, "KEY=VALUE", "a field of the provider's request (repeatable)", local=True
    )
    params: Mapping[str, object] | None = _model(None, dict, "", _PARAMS, **_REQUEST)
    schema: str = _model("", str, "FILE", "ask for JSON that fits this schema", tracked=True)
    max_steps: int = _model(
        8, int, "N", "the most model calls in one tool loop", least=1, most=100, tracked=True
    )
    body: str = _model(
        "",
        str,
        "TEMPLATE",
        "for a URL or exec:, the JSON to send, as '{\"q\": {input}}'",
        tracked=True,
    )
    header: Sequence[str] = _model(
        (), list, "LINE", "such as 'X-Api-Key: ${MY_KEY}' (repeatable)", local=True
    )
    relay: bool = _option(
        False,
        bool,
        "",
        "cache, cap and record the model calls of a python: or exec: application",
        tracked=True,
        has_negation=True,
    )
    replay: str = _option(
        "", str, "PATH", "answer the application's calls from what --record kept", tracked=True
    )
    repeat: int = _option(
        1, int, "N", "ask each case this many times", least=1, most=1000, tracked=True
    )

    judge: str = _judge(
        "", str, "SPEC", "grades llm_rubric, matches_reference and faithful", tracked=True
    )
    judge_base_url: str = _judge(
        "", str, "URL", "the judge's server, if it is elsewhere", local=True
    )
    judge_api_key_env: str = _judge("", str, "NAME", "the variable that holds the judge's key")
    judge_threshold: int = _judge(
        4, int, "N", "the lowest passing score of 5", least=2, most=5, tracked=True
    )
    judge_max_tokens: int = _judge(1024, int, "N", "the judge's longest reply", least=1, **_REQUEST)
    judge_temperature: float | None = _judge(
        None, float, "T", "sent only if given", most=2, **_REQUEST
    )
    judge_param: Sequence[str] = _judge(
        (), list, "KEY=VALUE", "a field of the judge's request (repeatable)", local=True
    )
    judge_params: Mapping[str, object] | None = _judge(None, dict, "", _PARAMS, **_REQUEST)
    embedder: str = _embedder(
        "", str, "SPEC", "for `similar`: openai:M, gemini:M, ollama:M or chat:M", tracked=True
    )
    embedder_base_url: str = _embedder("", str, "URL", "its server, if elsewhere", local=True)
    embedder_api_key_env: str = _embedder("", str, "NAME", "the variable that holds its key")
    all_checks: bool = _option(
        False, bool, "", "run paid checks even after a failure, to score each", tracked=True
    )

    workers: int = _option(
        8,
        int,
        "N",
        "calls at once, or auto, which adapts (default: auto for a hosted provider, or else 8)",
        least=1,
        most=1024,
        word="auto",
    )
    timeout: float = _option(60, float, "S", "seconds for one request", least=0.01, most=86400)
    rpm: float | None = _option(None, float, "N", "requests a minute, at most", least=0.1)
    batch: bool = _option(False, bool, "", "use the provider's batch API, at half price")
    cluster: str = _option("", str, "ADDRESS", "make the calls on this Dask cluster")

    no_cache: bool = _option(False, bool, "", "ask afresh, and keep the new replies")
    budget: float | None = _option(None, float, "USD", "a hard cap on all calls together")
    max_calls: int | None = _option(None, int, "N", "a hard cap on requests, retries included")
    prices: Mapping[str, Json] | None = _option(None, dict, "", _PRICE, item_fits=_is_price)
    dry_run: bool = _option(
        False, bool, "", "count calls and bound the cost; call nothing", one_off=True
    )

    out: str = _option("results", str, "DIR", "the folder of results.csv and summary.json")
    results_separator: str = _option(
        ",", str, "CHAR", "the separator of results.csv", choices=(",", ";", "\t")
    )
    record: str = _option(
        "", str, "PATH", "merge the replies into this file, for fake or --replay", one_off=True
    )

    min_score: float | None = _option(None, float, "N", "exit 1 under this score", most=100)
    min_metric: Sequence[str] = _option(
        (), list, "NAME=VALUE", "block under this value, as in macro_f1=0.8 (repeatable)"
    )
    max_cost_growth: float | None = _option(
        None, float, "PERCENT", "block if the replies cost this much more than the baseline's"
    )
    max_p95: float | None = _option(
        None, float, "SECONDS", "block if more than 5% of the replies took longer"
    )
    policy: str = _option(
        "cases",
        str,
        "NAME",
        "cases, score or significant",
        choices=("cases", "score", "significant"),
    )
    tolerance: float = _option(0, float, "N", "points that --policy score may lose", most=100)
    allow_new_failures: bool = _option(
        False, bool, "", "let a new case fail, unless it is critical or the old version passes it"
    )
    confirm: bool = _option(
        True, bool, "", "ask a dropped case again, to tell a drop from noise", has_negation=True
    )
    control: str = _option("", str, "SPEC", "the old version, such as the deployed service's URL")
    against: str = _option("", str, "REF", "take the baseline and these rules from a git commit")
    committed: bool = _option(False, bool, "", "in CI, accept results that were made elsewhere")
    update: bool = _option(False, bool, "", "accept the results as the baseline", one_off=True)
    reason: str = _option("", str, "TEXT", "why a blocked change is accepted", one_off=True)
    markdown: str = _option("", str, "PATH", "write a pull request comment or job summary")
    junit: str = _option("", str, "PATH", "write JUnit XML")

    variants: Mapping[str, Json] | None = _option(
        None, dict, "", _VARIANTS, item_fits=lambda item: isinstance(item, dict)
    )

    given: frozenset[str] = frozenset()  # the names that the user set, even to their defaults
    auto_workers: bool = False  # `workers` is where they start

    def named(self, role: str) -> Named:
        """The spec, server and key's variable that were given for a role."""
        return Named(*(getattr(self, name) for name in settings_of(role)))

    @property
    def chooses_cases(self) -> bool:
        """Whether a flag picks some of the sheet's cases."""
        return any(getattr(self, name) for name in OF_CHOOSING)

    def request_options(self, role: str) -> Json:
        """What a role is sent with each prompt. A setting that is not set is left out."""
        names = (name for name, option in OPTIONS.items() if option.sent and option.group == role)
        values = {name.removeprefix(f"{role}_"): getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value not in (None, "", ())}


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}
# What runs may differ in, and still be the same test under the same judge and caps.
_OF_A_VARIANT = (
    *("prompt", "system", "tools", "extract", "answer", "relay", "workers", "timeout", "rpm"),
    *(name for name, option in OPTIONS.items() if option.group == MODEL),
)


def flag(name: str) -> str:
    """The flag of a setting, such as --max-tokens for max_tokens."""
    return "--" + name.replace("_", "-")


def metric_bar(text: str) -> tuple[str, float]:
    """The name and the value in `NAME=VALUE`. Raises ValueError, with what is wrong."""
    name, _, typed = (part.strip() for part in text.rpartition("="))
    name = name.removesuffix(">").strip()
    if not (name and re.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)", typed)):
        raise ValueError("is not a metric and a number, such as macro_f1=0.8")
    is_share = re.match(r"macro_f1(?::|$)|(?:accuracy|recall|precision|f1):|pass[\^@]", name)
    if is_share and not 0 <= float(typed) <= 1:
        raise ValueError("cannot be met: that metric goes from 0 to 1")
    return name, float(typed)


def _problems(values: Mapping[str, object], file: str) -> Iterator[str]:
    for name, value in values.items():
        option, place = OPTIONS.get(name), f"{file}, {name}" if file else flag(name)
        if option is None:
            yield f"{place}: there is no such setting.{suggest(name, OPTIONS)}"
        elif file and option.one_off:
            yield f"{place}: this is a one-off action. Remove it, and pass {flag(name)} instead."
        elif wanted := option.problem(value):
            yield f"{place}: {clip(repr(value))} must be {wanted}."
        elif name == "min_score" and isinstance(value, float) and 0 < value < 1:
            yield f"{place}: scores go from 0 to 100. For {100 * value:g}%, write {100 * value:g}."
        elif name == "min_metric":
            for text in cast(Sequence[str], value):
                try:
                    metric_bar(text)
                except ValueError as error:
                    yield f"{place}: {clip(repr(text))} {error}."


def _variant_problems(variants: Mapping[str, Json], file: str) -> Iterator[str]:
    for variant, keys in variants.items():
        place = f"{file}, variants.{clip(variant)}"
        common = [name for name in keys if name in OPTIONS and name not in _OF_A_VARIANT]
        for name in common:
            yield f"{place}, {name}: every variant shares this. Set it above the first [table]."
        yield from _problems({n: value for n, value in keys.items() if n not in common}, place)


def _with_underscores(table: Json) -> Json:
    return {name.replace("-", "_"): value for name, value in table.items()}


def parse_keys(text: str, file: str = FILE) -> Json:
    """The keys in the text of a settings file. Raises InputError with every problem."""
    try:
        keys = _with_underscores(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{file}: {error}. Write each setting as: name = "text"') from None
    if isinstance(bars := keys.get("min_metric"), dict):
        keys["min_metric"] = [f"{name}={value}" for name, value in bars.items()]
    problems = list(_problems(keys, file))
    if "variants" in keys and not OPTIONS["variants"].problem(keys["variants"]):
        keys["variants"] = {name: _with_underscores(own) for name, own in keys["variants"].items()}
        problems += _variant_problems(keys["variants"], file)
    if problems:
        raise InputError(*problems)
    return keys


def read_keys(folder: Path) -> Json:
    """The suite's settings file, validated. Empty if there is none."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Make a suite there with `evalsheet init`.")
    return parse_keys(read_text(folder / FILE)) if (folder / FILE).exists() else {}


def merge(keys: Json, flags: Mapping[str, object]) -> Settings:
    """The settings that a file's keys and the flags give together. Flags win."""
    if problems := list(_problems(flags, "")):
        raise InputError(*problems)
    values = {**keys, **flags}
    for name, value in values.items():
        if OPTIONS[name].kind is float:
            values[name] = float(value)  # 0 and 0.0 must give one fingerprint and one cache key
    given = frozenset(values)
    if flags.get("replay") and flags.get("relay") is False:
        raise InputError("--replay works through the relay. Drop it, or drop --no-relay.")
    if values.get("replay"):  # it needs the relay, and a new recording needs live calls
        values["relay"] = flags.get("relay", True)
        values["replay"] = values["replay"] if values["relay"] and not values.get("record") else ""
    # A confirmed drop blocks under every policy, so it must not overrule a looser one unasked.
    values.setdefault("confirm", values.get("policy", Settings.policy) == Settings.policy)
    for name in ("param", "judge_param"):  # from here on, the table holds them all
        table: Json = {}
        for source in (keys, flags):
            table = params.merged(table, source.get(f"{name}s", {}), remove=False)  # type: ignore[arg-type]
            table = params.combine(table, source.get(name, ()), flag(name))  # type: ignore[arg-type]
        values |= {name: (), f"{name}s": table or None}
    if values.get("workers") == OPTIONS["workers"].word:
        values |= {"workers": Settings.workers, "auto_workers": True}
    return Settings(**values, given=given)


def _of_group(group: str) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.group == group)


# The settings that each step takes.
OF_THE_SUITE: Groups = {SUITE: _of_group(SUITE)}
OF_THE_MODEL: Groups = {"The model": (*_of_group(MODEL), "relay", "replay")}
OF_THE_GRADERS: Groups = {f"The {role}": _of_group(role) for role in (JUDGE, EMBEDDER)}
OF_CALLS = ("workers", "timeout", "rpm", "no_cache", "budget", "max_calls", "prices")
OF_CHOOSING = ("only", "failed", "limit")  # each makes a run partial
OF_A_RUN: Groups = {
    SUITE: (*OF_THE_SUITE[SUITE], *OF_CHOOSING, "repeat", "all_checks", "watch"),
    **OF_THE_MODEL,
    **OF_THE_GRADERS,
    "Speed and spend": (*OF_CALLS, "batch", "cluster", "dry_run"),
    "Results": ("out", "results_separator", "record"),
}
OF_A_VERDICT: Groups = {
    "The rules": (
        *("policy", "tolerance", "min_score", "min_metric", "allow_new_failures"),
        *("max_cost_growth", "max_p95", "against", "committed", "out"),
    ),
    "A noisy model": ("confirm", "control", "workers", "budget", "max_calls", "prices"),
}
OF_THE_GATE: Groups = {
    **OF_A_VERDICT,
    "Accepting": ("update", "reason", "only"),
    "Files for CI": ("markdown", "junit"),
}
