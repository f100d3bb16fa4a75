"""How numbers are written, alike in every report."""

from collections.abc import Iterator, Mapping, Sequence

from evalsheet.core.metrics import MetricChange, is_headline
from evalsheet.core.records import Json, LabelFigures, Metric, Result
from evalsheet.core.text import clip, count, dollars
from evalsheet.gate.decision import Decision


def percent(score: float | None) -> str:
    """Never 100% with a failure, nor 0% with a pass."""
    if score is None:
        return "none"
    for places in range(5):
        if (rounded := round(score, places)) == score or 0 < rounded < 100:
            break
    return f"{score:.{places}f}%"


def share_of_replies(results: Sequence[Result]) -> Iterator[str]:
    """With repeats, a case passes on most of its replies, so the share of cases can flatter."""
    results = [result for result in results if result.status != "unscored"]
    passes, runs = sum(r.passes for r in results), sum(r.runs for r in results)
    if any(result.runs > 1 for result in results):
        yield f"Replies that passed: {percent(100 * passes / runs)} ({passes:,}/{runs:,})"


def basis_of_change(decision: Decision) -> str:
    """Why the change may differ from that of the score."""
    sides = decision.overall.before.entries, decision.results.entries
    entries = [entry for side in sides for entry in side.values()]
    repeats = ", counting every repeat" * any(entry.counts.runs > 1 for entry in entries)
    return repeats + ", ignoring points" * any(entry.test.points != 1 for entry in entries)


def interval(low: float, high: float) -> str:
    """With enough decimals that it never looks like certainty."""
    low, high = min(low, 99.99), max(high, 0.01)
    places = next((n for n in (0, 1) if 0 < round(high, n) != round(low, n) < 100), 2)
    return f"{round(low, places):g}-{round(high, places):g}%"


def chance(p_value: float) -> str:
    """A small p-value is never rounded to zero."""
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.{2 if p_value >= 0.1 else 3}f}"


def difference(mean: float, low: float, high: float) -> str:
    return f"{mean:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"


def metric_move(change: MetricChange, *metrics: Metric) -> str:
    """It names the cases only if they are not all that the `metrics` rest on."""
    same = [change["before"], change["after"]] == [metric["mean"] for metric in metrics]
    same &= len({metric["n"] for metric in metrics}) == 1
    return f"{change['change']:+.3f}" + f" on the {count(change['cases'], 'case')} in both" * (
        not same
    )


def metric_lines(
    after: Mapping[str, Metric], before: Mapping[str, Metric], changes: Mapping[str, MetricChange]
) -> Iterator[str]:
    for name, now in after.items():
        line = f"{clip(name)} {now['mean']:.3f} (n = {now['n']})"
        if then := before.get(name):
            line += f"   was {then['mean']:.3f} (n = {then['n']})"
            line += f", {metric_move(changes[name], then, now)}" if name in changes else ""
        if is_headline(name, after):
            yield line


def weakest_labels(labels: Mapping[str, Mapping[str, LabelFigures]]) -> Iterator[str]:
    for field, of_field in labels.items():
        name, worst = min(of_field.items(), key=lambda pair: pair[1]["f1"])
        if worst["f1"] < 1:
            figures = "{f1:.3f} (precision {precision:.3f}, recall {recall:.3f}, n = {n})"
            which = f"The {clip(field, 40)} label" if field else "The label"
            yield f"{which} with the lowest F1: {clip(name, 40)} {figures.format(**worst)}"


def spend_line(spend: Json) -> str:
    parts = [count(spend["calls"], "call")]
    skipped = spend.get("judge_skipped")
    if spend["judge_calls"] or skipped:
        saved = f" ({skipped} skipped after a free check failed)" if skipped else ""
        parts.append(count(spend["judge_calls"], "judge call") + saved)
    if spend.get("embedder_calls"):
        parts.append(count(spend["embedder_calls"], "embedding"))
    if failed := sum(role["failed_calls"] for role in spend["spend"].values()):
        parts.append(f"{failed:,} of them failed")
    if spend["cached"]:
        parts.append(f"{spend['cached']:,} from the cache")
    parts.append(dollars(spend["cost"]))
    unpriced = sum(role["unpriced_calls"] for role in spend["spend"].values())
    if unpriced and spend["cost"] is not None:
        parts.append(f"not counting {count(unpriced, 'lost reply', 'lost replies')}")
    return ", ".join(parts)
