"""Checks on the `retrieved` and `citations` lists of a JSON reply."""

import re

from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.checks.structure import reply_json
from evalsheet.core.records import Json, Verdict
from evalsheet.core.text import listed, nfc


def _ids(reply: str, key: str) -> list[str]:
    """A list of ids, or of objects that have an `id`."""
    value = reply_json(reply)
    items = value.get(key) if isinstance(value, dict) else None
    if not isinstance(items, list):
        raise Ungradable(f'the reply has no "{key}" list')
    ids = [item.get("id") if isinstance(item, dict) else item for item in items]
    if not all(type(name) in (str, int) for name in ids):
        raise Ungradable(f'"{key}" must hold ids, or objects with an "id"')
    return [nfc(str(name)) for name in ids]


def _expected_ids(text: str) -> list[str]:
    ids = [name.strip() for name in text.split("|")]
    if not all(ids) or re.search("[<>≥]", text):
        raise ValueError("write ids as d1|d2; recall@K and mrr can add a bar, as d1|d2 >= 0.5")
    return list(dict.fromkeys(ids))


def _ids_and_bar(expected: str) -> tuple[list[str], float]:
    ids, has_bar, bar = (part.strip() for part in expected.partition(">="))
    if not has_bar:
        return _expected_ids(ids), 1.0
    if not re.fullmatch(r"\d*[.,]?\d+", bar) or not 0 < float(bar.replace(",", ".")) <= 1:
        raise ValueError("the bar after >= must be above 0 and at most 1")
    return _expected_ids(ids), float(bar.replace(",", "."))


def _retrieving(expected: str) -> Json:
    return {"retrieved": _ids_and_bar(expected)[0]}


def _citing(expected: str) -> Json:
    return dict.fromkeys(("retrieved", "citations"), _expected_ids(expected))


def _retrieves_one_of(ctx: Context, k: int = 0) -> Verdict:
    """What `not_` forbids: with no bar, any of the ids. Only `recall@K` has a `k`."""
    verdict: Verdict = recall(ctx, k) if k else mrr(ctx)
    return verdict if ">=" in ctx.expected else Verdict(bool(verdict.value), "", verdict.value)


@built_in(
    "recall@k",
    Traits("json", metric=True, beside_answer=True, example=_retrieving),
    _ids_and_bar,
    _retrieves_one_of,
)
def recall(ctx: Context, k: int = 0) -> Verdict:
    """The share of the expected ids in the first `k` retrieved reaches the bar."""
    relevant, bar = _ids_and_bar(ctx.expected)
    top = set(_ids(ctx.actual, "retrieved")[:k])
    missed = [name for name in relevant if name not in top]
    value = (len(relevant) - len(missed)) / len(relevant)
    reason = f"recall@{k} is {value:.2f}, under {bar:g}: missed {listed(missed)}"
    return Verdict(value >= bar, "" if value >= bar else reason, value)


@built_in(
    "mrr",
    Traits("json", metric=True, beside_answer=True, example=_retrieving),
    _ids_and_bar,
    _retrieves_one_of,
)
def mrr(ctx: Context) -> Verdict:
    """The reciprocal rank of the first expected id reaches the bar."""
    relevant, bar = _ids_and_bar(ctx.expected)
    ranked = enumerate(_ids(ctx.actual, "retrieved"), 1)
    rank = next((rank for rank, name in ranked if name in relevant), 0)
    if not rank:
        return Verdict(False, f"none of {listed(relevant)} was retrieved", 0.0)
    reason = f"the first relevant id is at rank {rank}, and 1/{rank} is under {bar:g}"
    return Verdict(1 / rank >= bar, "" if 1 / rank >= bar else reason, 1 / rank)


def _cites_one_of(ctx: Context) -> bool:
    cited = set(_ids(ctx.actual, "citations"))
    return bool(cited if ctx.expected.lower() == "any" else cited & {*_expected_ids(ctx.expected)})


@built_in(
    "cites", Traits("json", beside_answer=True, example=_citing), _expected_ids, _cites_one_of
)
def cites(ctx: Context) -> Verdict:
    """The reply cites the expected ids, and nothing that it did not retrieve."""
    cited, retrieved = _ids(ctx.actual, "citations"), set(_ids(ctx.actual, "retrieved"))
    wanted = [] if ctx.expected.lower() == "any" else _expected_ids(ctx.expected)
    if not cited:
        return Verdict(False, "the reply cites nothing")
    if invented := [name for name in cited if name not in retrieved]:
        return Verdict(False, f"cites {listed(invented)}, which was not retrieved")
    if missed := [name for name in wanted if name not in cited]:
        return Verdict(False, f"cites {listed(cited)}, but not {listed(missed)}")
    return Verdict(True)
