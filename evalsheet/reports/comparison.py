"""What `compare` prints: the cases that moved, then whether the move is beyond chance."""

from collections.abc import Iterator

from evalsheet.reports.figures import chance, difference, metric_lines, percent
from evalsheet.reports.run_summary import INDENT, MOST_IN_FULL
from evalsheet.stats import SIGNIFICANT
from evalsheet.text import clip, count, listed, quoted
from evalsheet.types import Json

_LEFT_OUT = {
    "removed": "only A ran",
    "new": "only B ran",
    "gaps": "a rule that only B has fails",
    "ungraded": "an error struck",
}


def _from_first_difference(a: str, b: str) -> tuple[str, str]:
    """Long answers often start alike, and their starts would show nothing."""
    alike = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    alike = min(len(a), len(b)) if alike is None else alike
    return (a, b) if alike < 70 or a == b else ("…" + a[alike - 30 :], "…" + b[alike - 30 :])


def _cases(found: Json) -> Iterator[str]:
    for label, in_full in (("BROKE", MOST_IN_FULL), ("WORSE", 0), ("FIXED", 0), ("CHANGED", 3)):
        names = found[label.lower()]
        for name in names[:in_full]:
            case = found["cases"][name]
            yield f"{label:6} {clip(name)}  {clip(case['input'], 70)}"
            for side, text in zip("AB", _from_first_difference(case["a"], case["b"]), strict=True):
                yield f"{INDENT}{side}: {quoted(text, 100)}"
        if names[in_full:]:
            yield f"{label:6} {listed(names[in_full:], 40 if label == 'BROKE' else 12)}"
    if found["edited"]:
        yield f"EDITED {listed(found['edited'])}"
    if renamed := [f"{was} to {name}" for name, was in found["renamed_from"].items()]:
        yield f"RENAMED {listed(renamed)}"
    if found["cases"] or found["edited"] or renamed:
        yield ""


def _chance(found: Json) -> str:
    rose = found["difference"] > 0
    p_value = found["p_value_gain" if rose else "p_value"]
    if not found["difference"]:
        return "no net change"
    where = "beyond" if p_value <= SIGNIFICANT else "within"
    return f"the {'gain' if rose else 'drop'} is {where} chance ({chance(p_value)}, one-sided)"


def comparison_lines(found: Json) -> Iterator[str]:
    yield from _cases(found)
    for key in "ab":
        side = found[key]
        yield f"{key.upper()}: {side['name']} ({side['model']}) scores {percent(side['score'])}"
    categories = list(found["categories"].items())
    for name, tally in categories[:30]:
        yield f"  {clip(name, 40)}: {tally['a']}/{tally['n']} -> {tally['b']}/{tally['n']}"
    if len(categories) > 30:
        yield f"  and {len(categories) - 30:,} more categories (see --json)"
    metrics = found["metrics"]
    yield from metric_lines(metrics["b"], metrics["a"], found["metric_changes"])
    if gone := [name for name in metrics["a"] if name not in metrics["b"]]:
        yield f"Only A measured {listed(gone)}."
    yield (
        f"Of {count(found['paired'], 'paired case')}: {len(found['broke']):,} broke, "
        f"{len(found['fixed']):,} fixed, {len(found['changed']):,} changed only the answer."
    )
    yield f"B - A: {difference(found['difference'], *found['interval'])}; {_chance(found)}."
    for key, why in _LEFT_OUT.items():
        if found[key]:
            yield f"Not paired: {why} {listed(found[key])}."
    yield from found["cautions"]


def preference_lines(found: Json) -> Iterator[str]:
    yield ""
    for label, outcome in (("ERROR", "errors"), ("WORSE", "losses"), ("BETTER", "wins")):
        names = found["ids"][outcome]
        for name in names[:5]:
            yield f"{label:6} {clip(name)}  {clip(found['reasons'][name], 200)}"
        if names[5:]:
            yield f"{label:6} {listed(names[5:])}"
    if not found["reasons"]:
        yield "No answer differs, so the judge was not asked."
        return
    tally = [count(found["wins"], "win"), count(found["losses"], "loss", "losses")]
    tally += [
        f"{count(found['ties'], 'tie')} ({found['inconsistent']:,} where the orders disagree)"
    ]
    tally += [count(found["errors"], "error")] if found["errors"] else []
    yield f"B against A, judged by {found['judge']} in both orders: {', '.join(tally)}."
    better = "B" if found["wins"] > found["losses"] else "A"
    finding = better if found["p_value"] <= SIGNIFICANT else "neither"
    p_value = f"{chance(found['p_value'])}, two-sided"
    yield f"Sign test: {finding} is preferred beyond chance ({p_value})."
    yield found["calibration"]
