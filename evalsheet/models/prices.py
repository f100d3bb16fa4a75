"""What a request costs, and the most that it could. A price that is not known is None, never 0."""

import json
import logging
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from evalsheet.core.params import TOKEN_LIMITS
from evalsheet.core.records import TIER_FIELDS, Attachment, Json, Request, Usage
from evalsheet.core.text import json_line
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.providers import Spec
from evalsheet.settings import FILE

log = logging.getLogger("evalsheet")


_FRAMING_TOKENS, TOOL_FRAMING_TOKENS = 32, 1000
LONGEST_REPLY = 128_000  # the longest reply that hosted models write
# OpenAI's patches at its highest rate, which is above what Anthropic and Google count.
_PATCH_PIXELS, _TOKENS_A_PATCH, _MOST_PATCHES = 32, 1.62, 30_000
_LEAST_FOR_PICTURE = 4_000  # some models bill a small picture as several whole tiles
_PICTURE_OF_A_PAGE = 8_000
_TILES_OF_4O_MINI = 2_833 + 8 * 5_667  # it counts 33 times what other models do
MOST_FOR_A_PICTURE = max(_TILES_OF_4O_MINI, math.ceil(_MOST_PATCHES * _TOKENS_A_PATCH))
_MOST_PAGES, _TEXT_OF_A_PAGE = 600, 8_000  # for a PDF that we cannot read

Tier = frozenset[str]  # such as {"fast", "us"}. The standard tier is empty
Rates = dict[str, float]  # by the keys of an entry in `prices`. One that is left out is unknown
Table = Callable[[Tier, int], Rates | None]  # for a prompt of so many tokens
_STANDARD: Tier = frozenset()
_BATCH, _REGIONAL = "batch", "regional"
_NAMES_OF_STANDARD = {"default", "standard", "standard_only", "on_demand", "auto", "global"}
# Parameters that buy work which the reply's token counts leave out. Each is a tier of its own.
_BILLED_APART = re.compile(
    r"(web_search(_options)?|search_parameters|enable_search|plugins|mcp_servers|container"
    r"|fallbacks|compaction|audio)=(?!None|False|\[\])|context_management=.*compact"
)
_SEARCHES = re.compile(r"-search-|:online$")  # such a model's searches are in no published price
_WRITES = re.compile(r'"(cache_control|prompt_cache_options)": ?\{')
_LONG_LIFETIME = re.compile(r'"ttl": ?"\d+h"')
_PUBLISHED_AS = {
    **{name: f"{name}_mtok" for name in ("input", "output", "cache_read", "cache_write")},
    "cache_write_long": "cache_write_1h_mtok",
    "request": "requests_kcount",  # for a thousand
}
_CACHE_RATES = ("cache_read", "cache_write", "cache_write_long")


def output_limit(options: Mapping[str, Any]) -> int | None:
    """The most tokens that a reply may have. None if a parameter has removed the limit."""
    params = options.get("params", {})
    limits = [limit for name in TOKEN_LIMITS if (limit := params.get(name))]
    if all(params.get(name, True) for name in TOKEN_LIMITS):
        limits.append(options["max_tokens"])  # its name on the wire depends on the provider
    return max(limits, default=None)


def _pages_and_text(file: Attachment) -> tuple[int, int]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages = min(math.ceil(file.size / 200), _MOST_PAGES)  # a page takes 200 bytes or more
    try:
        read = pypdf.PdfReader(file.path).pages
        pages = len(read)
        return pages, sum(len(page.extract_text().encode(errors="replace")) for page in read)
    except Exception:  # the provider may read it all the same
        return pages, pages * _TEXT_OF_A_PAGE


@lru_cache(maxsize=4096)
def _of_picture_or_pdf(file: Attachment, least: int) -> int:
    """A picture is billed by its pixels. A PDF is its text, and a picture of each page."""
    if not file.is_image:
        pages, text = _pages_and_text(file)
        return pages * max(_PICTURE_OF_A_PAGE, least) + text
    import imagesize

    sides = imagesize.get(file.path)
    patches = math.prod(math.ceil(side / _PATCH_PIXELS) for side in sides) or _MOST_PATCHES
    return max(math.ceil(min(patches, _MOST_PATCHES) * _TOKENS_A_PATCH), least)


def _of_file(file: Attachment, model: str) -> int:
    if file.is_text:
        return file.size if file.content is None else 0  # once it is read, the prompt holds it
    least = _TILES_OF_4O_MINI if not model or "4o-mini" in model.lower() else _LEAST_FOR_PICTURE
    unread = Attachment("", file.media_type, file.digest, file.size, file.path)
    return _of_picture_or_pdf(unread, least)


def most_usage(request: Request, model: str, unknown_bytes: int = 0) -> Usage:
    """The most tokens that a request could be billed for.

    No token is shorter than a byte. `model` is blank if its name may hide any model.
    """
    sent = len(request.system.encode()) + unknown_bytes
    sent += sum(_of_file(file, model) for file in request.all_files)
    for turn in request.turns:
        calls = json_line([*map(astuple, turn.tool_calls)]) if turn.tool_calls else ""
        sent += max(len((turn.text + calls).encode()), len(turn.echo)) + _FRAMING_TOKENS
    if request.schema or request.tools:  # the provider adds instructions of its own
        sent += len(json_line([request.schema, list(request.tools)]).encode()) + TOOL_FRAMING_TOKENS
    if params := request.options.get("params"):
        sent += len(json_line(params).encode())
    return Usage(sent, output_limit(request.options) or LONGEST_REPLY)


def _params(request: Request) -> Json:
    return dict(request.options.get("params", {}))


def _tier(params: Json, served: Mapping[str, str]) -> Tier:
    """What the reply says was served. Only where it is silent, what was asked for."""
    names = {str(name).lower() for f in TIER_FIELDS if (name := served.get(f) or params.get(f))}
    apart = (name for name, value in params.items() if _BILLED_APART.match(f"{name}={value}"))
    return frozenset(names - _NAMES_OF_STANDARD).union(apart)


def _name(tier: Tier) -> str:
    return "+".join(sorted(tier))


def _published(endpoint: Endpoint) -> Table | None:
    import genai_prices

    # Without the provider, a local deepseek-r1 would get the price of the hosted one.
    provider = endpoint.provider.price_id
    where: Json = {"provider_id": provider} if provider else {"provider_api_url": endpoint.url}
    sample = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    try:
        found = genai_prices.calc_price(sample, endpoint.model, **where)
    except LookupError:
        return None
    model: Any = found.model
    # Older releases have no variants, and those of a model that is resold are its maker's.
    variants = getattr(model, "price_variants", None) if model in found.provider.models else None

    def prices_at(tier: Tier) -> Any:
        now = datetime.now(UTC)
        # The library answers a tier that it does not know with the standard price.
        for variant in variants or ():
            is_active = not variant.constraint or variant.constraint.active(now)
            if is_active and {*variant.when.values()} == tier:
                return model.get_prices(now, variant.when)
        return None if tier else model.get_prices(now)

    @lru_cache
    def steps_at(tier: Tier, minute: int) -> dict[str, list[tuple[int, float]]] | None:
        """For each rate, its value above each size of prompt. It may follow the time of day."""
        if (prices := prices_at(tier)) is None:
            return None
        found = {name: getattr(prices, theirs, None) for name, theirs in _PUBLISHED_AS.items()}
        return {
            name: [(-1, float(getattr(price, "base", price)))]
            + [(step.start, float(step.price)) for step in getattr(price, "tiers", ())]
            for name, price in found.items()
            if price is not None
        }

    def table(tier: Tier, size: int) -> Rates | None:
        if (steps := steps_at(tier, int(time.time() // 60))) is None:
            return None
        rates = {name: rate for name in steps for start, rate in steps[name] if size > start}
        plain, fee = rates.get("input", 0.0), rates.get("request", 0) / 1000
        if not rates.get("cache_write_long"):
            rates.pop("cache_write_long", None)
        unless_given = {"input": plain, "output": 0.0, "cache_read": plain, "cache_write": plain}
        return unless_given | rates | {"request": fee}

    return table if found.total_price else None


def _stated(own: Json, published: Table | None) -> Table:
    """What an entry leaves out keeps the ratio to it that the published price has, if any."""

    def table(tier: Tier, size: int) -> Rates | None:
        entry = own.get(_name(tier)) if tier else own
        stated = {n: r for n, r in (entry or own).items() if not isinstance(r, dict)}
        anchor = published and published(tier if entry else _STANDARD, 0)
        if not (published and anchor and (actual := published(tier, size))):
            return stated if entry else None

        def scaled(name: str) -> float:
            by = name if name in stated or name == "request" else "input"
            if not anchor.get(by):
                return float(stated.get(name, actual.get(name, 0)))
            return float(actual[name] * stated.get(by, anchor[by]) / anchor[by])

        return {name: scaled(name) for name in {*stated, *actual}}

    return table


@dataclass(frozen=True)
class Prices:
    """One model's prices. The summary, the budget and the cost gate all ask this."""

    endpoint: Endpoint
    table: Table
    always: Tier = _STANDARD  # what no reply states, such as a region
    is_published: bool = False

    def in_batches(self) -> "Prices":
        """The same model's prices through the batch API."""
        return replace(self, always=self.always | {_BATCH})

    @property
    def plain(self) -> list[float]:
        """USD for a million tokens, in and out, of a short request at the standard tier."""
        samples = Usage(1000, 0), Usage(0, 1000)  # a baseline's tier factors are against these
        return [round(1000 * (self._cost(usage, _STANDARD, {}) or 0), 6) for usage in samples]

    def _rates(self, tier: Tier, size: int) -> Rates | None:
        """The table's, and where it is silent, by the provider's rules for all of its models."""
        billing = self.endpoint.provider.billing
        if rates := self.table(tier, size):
            usual = zip(_CACHE_RATES, billing.cache, strict=False)
            return {name: factor * rates["input"] for name, factor in usual} | rates
        for name, factor in billing.tiers:
            if name in tier and (rates := self._rates(tier - {name}, size)):
                if not billing.stacks and rates["cache_read"] != rates["input"]:
                    del rates["cache_read"]
                return {n: rate if n == "request" else rate * factor for n, rate in rates.items()}
        return None

    def _cost(self, usage: Usage, tier: Tier, params: Json) -> float | None:
        long = usage.cache_write_long
        if long is None:
            long = usage.cache_write if params and _LONG_LIFETIME.search(json_line(params)) else 0
        written = max(usage.cache_write, long)
        size = max(usage.input, usage.cache_read + written)
        counts = dict(zip(_CACHE_RATES, (usage.cache_read, written - long, long), strict=True))
        counts |= {"input": size - usage.cache_read - written, "output": usage.output}
        rates = self._rates(tier, size)
        if not rates or any(count and name not in rates for name, count in counts.items()):
            return None
        tokens = math.fsum(count * rates[name] for name, count in counts.items() if count)
        return tokens / 1e6 + rates.get("request", 0)

    def _served(self, request: Request, usage: Usage, without: Tier = _STANDARD) -> float | None:
        params = _params(request)
        return self._cost(usage, (_tier(params, dict(usage.tier)) | self.always) - without, params)

    def _or_warn(self, cost: float | None, request: Request, usage: Usage) -> float | None:
        if cost is None:
            log.warning(f"The cost needs {self.lack(request, usage)}")
        return cost

    def cost(self, request: Request, usage: Usage) -> float | None:
        """What the provider charges for this one request."""
        return self._or_warn(self._served(request, usage), request, usage)

    def list_cost(self, request: Request, usage: Usage) -> float | None:
        """The cost with no prompt cache and no batch, so that two versions can be compared."""
        uncached = Usage(usage.input, usage.output, tier=usage.tier)
        return self._or_warn(self._served(request, uncached, frozenset({_BATCH})), request, usage)

    def ceiling(self, request: Request, usage: Usage) -> float | None:
        """The cost with no discount, which may be known when the real cost is not."""
        return self._served(request, replace(usage, cache_read=0), frozenset({"flex"}))

    def most(self, request: Request, unknown_bytes: int = 0) -> float | None:
        """The most that it could cost, at the tier that it asks for or that an account may set."""
        endpoint, params = self.endpoint, _params(request)
        is_named = self.is_published or "claude" in endpoint.model
        plain = most_usage(request, endpoint.model if is_named else "", unknown_bytes)
        written = replace(plain, cache_write=plain.input)
        if self.ceiling(request, written if _WRITES.search(json_line(params)) else plain) is None:
            return None
        unset = tuple(
            (field, name)
            for field, name in endpoint.provider.billing.account_may_set
            if params.get(field) in (None, "auto")
        )
        usages = (replace(usage, tier=tier) for usage in (plain, written) for tier in {(), unset})
        return max(self.ceiling(request, usage) or 0.0 for usage in usages)

    def lack(self, request: Request, usage: Usage | None = None) -> str:
        """Which price is missing for this request, and how to state it."""
        tier = _tier(_params(request), dict(usage.tier if usage else ())) | self.always
        if _REGIONAL in tier and not self._rates(frozenset({_REGIONAL}), 0):
            return lacking_price(self.endpoint, " in this region")
        if not self._rates(tier, 0):
            tier -= {_REGIONAL, *dict(self.endpoint.provider.billing.tiers)} - {_BATCH}
            name = _name(tier)
            key = name if name.isidentifier() else json.dumps(name)
            more = f", {key} = {{input = 0.2, output = 1}}"
            return lacking_price(self.endpoint, f" with {name}", more)
        more = ", cache_read = 0.01, cache_write = 0.125, cache_write_long = 0.2"
        if _BATCH in tier:
            more = ", batch = {input = 0.05, output = 0.25, cache_read = 0.005}"
        return lacking_price(self.endpoint, " for cached input", more)


def lacking_price(endpoint: Endpoint, which: str = "", more: str = "") -> str:
    """The end of a message that starts with what needs it."""
    return (
        f"the price of {endpoint.name}{which}, which is unknown. Add it to {FILE}, in USD a "
        f'million tokens: prices."{endpoint.name}" = {{input = 0.1, output = 0.5{more}}}'
    )


def stated_price(spec: Spec, overrides: Mapping[str, Json] | None) -> Json | None:
    """That model's entry in `prices`."""
    return (overrides or {}).get(spec.name) or (overrides or {}).get(spec.target)


def _place(endpoint: Endpoint) -> Tier:
    billing = endpoint.provider.billing
    place = os.environ.get(billing.region_env) or urlsplit(endpoint.url).hostname or ""
    is_regional = re.fullmatch(billing.regional, place)
    has_premium = is_regional and not re.match(billing.one_price, endpoint.model)
    return frozenset({_REGIONAL}) if has_premium else _STANDARD


def _free(tier: Tier, size: int) -> Rates:
    return dict.fromkeys(("input", "output", *_CACHE_RATES), 0.0)


def price_of(endpoint: Endpoint, overrides: Mapping[str, Json] | None) -> Prices | None:
    """An endpoint's prices, or None if not even a plain request has a known price."""
    provider = endpoint.provider
    if not provider.is_api:
        return None
    is_hosted = provider.price_id or not endpoint.is_local
    published = _published(endpoint) if is_hosted else None
    if own := stated_price(endpoint.spec, overrides):  # it is for this endpoint, wherever that is
        return Prices(endpoint, _stated(own, published), is_published=bool(published))
    if published and not _SEARCHES.search(endpoint.model):
        return Prices(endpoint, published, _place(endpoint), is_published=True)
    is_free = not is_hosted and provider.start_command and not endpoint.model.endswith("cloud")
    return Prices(endpoint, _free) if is_free else None
