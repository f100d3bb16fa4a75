"""Why a call failed, in words that do not depend on the provider."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from evalsheet.core.records import Usage
from evalsheet.core.secrets import redact
from evalsheet.core.text import clip, storable
from evalsheet.errors import NoVerdict
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.providers import public_url

LONGEST_WAIT = 120
_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_(exceeded|reached)"
    r"|You have reached your specified|credit balance is too low"
)
_NO_BUDGET = re.compile(r"budget_exceeded|Budget has been exceeded|ExceededBudget")
_DAILY_QUOTA = re.compile(r"quotaId\W+\w*PerDay")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d{1,9}(?:\.\d+)?)s")
_OVER_LIMIT = re.compile(r"Limit:? (\d{1,15}),(?: Used:? \d+,)? Requested:? ~?(\d{1,15})")
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|pass a valid API key")
_FILTERED = re.compile(r"content_filter\b|ResponsibleAIPolicyViolation|content management policy")
_BAD_PROMPT = re.compile(
    r"context.(length|window|size|limit)|too.long|moderation|flagged|guardrail|content.policy"
    r"|prompt.injection",
    re.IGNORECASE,
)
_BAD_SETTING = re.compile(
    r"(unsupported|not support)\b.{0,30}\btemperature\b"
    r"|\btemperature\b.{0,30}(unsupported|not support|deprecated)",
    re.IGNORECASE,
)

Kind = Literal[
    "case",  # this request is at fault; others may do well
    "spoilt",  # the same, but the provider may charge for it
    "cut_off",  # the same: the token limit came before any answer
    "filtered",  # a content filter blocked the prompt, which fails the case
    "rejected",  # a 4xx that does not say whether this request or every request is at fault
    "timeout",  # may be charged too, so it is never sent again
    "busy",  # worth another try
    "rate_limit",  # the same, and every worker should wait
    "dropped",  # worth another try, though the reply that was lost may be charged
    "unreachable",
    "denied",  # fatal, unless this endpoint has answered other requests
    "fatal",
]
MAY_BE_CHARGED = ("spoilt", "cut_off", "timeout", "dropped")
TRANSIENT = ("busy", "rate_limit", "dropped")


class CallFailed(NoVerdict):
    """A call that gave no reply. Its `kind` says what should happen next."""

    def __init__(
        self,
        message: str,
        kind: Kind = "case",
        wait: float | None = None,
        usage: Usage | None = None,
        may_retry: bool = True,
    ) -> None:
        self.message = storable(redact(message))
        super().__init__(self.message, kind, wait, usage, may_retry)  # pickling needs them all
        self.kind, self.wait, self.usage, self.may_retry = kind, wait, usage, may_retry

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[type["CallFailed"], tuple[object, ...]]:
        """Unpickling redacts again, because a cluster's worker does not know the suite's .env."""
        return type(self), self.args


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(0.0, seconds)
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(
            0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
        )
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else None


def server_message(body: str) -> str:
    """The message in an error's body, on one line and with no secret."""
    found: object = body
    with suppress(ValueError, RecursionError):
        found = json.loads(body)
    if isinstance(found, list) and found:  # Gemini wraps its error in a list
        found = found[0]
    for key in ("error", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return clip(" ".join(redact(str(found)).split()), 300) or "no message"


def never_fits(message: str) -> bool:
    """Whether a rate limit is smaller than this one request, so that no wait would help."""
    sizes = _OVER_LIMIT.search(message)
    return "request too large" in message.lower() or bool(sizes and int(sizes[2]) > int(sizes[1]))


def _fault_of_prompt(status: int, body: str) -> Kind | None:
    if status == 400 and _FILTERED.search(body):
        return "filtered"
    if status == 413 or (status in (400, 403, 422) and _BAD_PROMPT.search(body)):
        return "case"
    return "case" if status == 429 and never_fits(body) else None


def from_status(to: Endpoint, status: int, headers: Mapping[str, str], body: str) -> CallFailed:
    """The failure that an HTTP error stands for, with the fix if there is one."""
    message = server_message(body)
    said = f"{to.name} answered HTTP {status} ({message})"
    wait = _retry_after(headers, body)
    spent = _NO_MONEY.search(body) or (to.provider.is_api and _NO_BUDGET.search(body))
    if (status == 402 and wait is None) or (status in (400, 403, 422, 429) and spent):
        return CallFailed(f"{said}. The quota or credit is spent: top up the account.", "fatal")
    if status == 429 and _DAILY_QUOTA.search(body):
        return CallFailed(f"{said}. The daily quota is spent: run again tomorrow.", "fatal")
    if to.provider.is_api and (kind := _fault_of_prompt(status, body)):
        return CallFailed(said, kind)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
        fix = f"check {to.key_envs[0]}" if to.key_envs else f"name its variable with {to.key_flag}"
        return CallFailed(
            f"{said}. The key was refused: {fix}.", "denied" if status == 403 else "fatal"
        )
    if status in (404, 405) or 300 <= status < 400 or "model_not_found" in body:
        fix = f"Check {to.flag} and the URL, {public_url(to.url)}."
        return CallFailed(f"{said}. The model or the address is unknown. {fix}", "denied")
    if status not in (402, 408, 409, 429) and status < 500:
        if not to.provider.is_api:  # an application's 4xx is its answer to this input
            return CallFailed(said)
        return CallFailed(said, "denied" if _BAD_SETTING.search(message) else "rejected")
    if wait is not None and wait > LONGEST_WAIT:
        return CallFailed(f"{said}, with Retry-After {wait:.0f} s. Run again after that.", "fatal")
    may_retry = headers.get("x-should-retry", "").lower() != "false"
    kind = "rate_limit" if status in (402, 429) else "busy"
    return CallFailed(said, kind, wait, may_retry=may_retry)


def unreachable(to: Endpoint, cause: object) -> CallFailed:
    """The failure of a server that could not be connected to."""
    command = to.provider.start_command
    fix = f"Start it with `{command}`" if command else "Check that it is running"
    why = re.sub(r"^.*(?:\[Errno -?\d+\] |>: )", "", str(cause))
    return CallFailed(
        f"Cannot reach {public_url(to.url)} ({why}). {fix}, and check the URL and the network.",
        "unreachable",
    )


def dropped(to: Endpoint) -> CallFailed:
    """The failure of a connection that was lost before the reply was whole."""
    return CallFailed(f"{to.name} dropped the connection", "dropped")


def timed_out(seconds: float) -> CallFailed:
    """The failure of a call that passed --timeout."""
    return CallFailed(f"timeout: no full reply in {seconds:g} s; raise --timeout", "timeout")
