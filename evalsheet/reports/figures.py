"""How numbers are written, alike in every report."""

from collections.abc import Iterator, Mapping, Sequence

from evalsheet.core.metrics import MetricChange, is_headline
from evalsheet.core.records import Json, LabelFigures, Metric, Result, ToolCall
from evalsheet.core.text import clip, count, dollars, json_line
from evalsheet.gate.decision import Decision

_MOST_FIELDS = 8


def percent(score: float | None) -> str:
    """A score, with enough decimals that it is never 100% with a failure, nor 0% with a pass."""
    if score is None:
        return "none"
    for places in range(5):
        if (rounded := round(score, places)) == score or 0 < rounded < 100:
            break
    return f"{score:.{places}f}%"


def share_of_replies(results: Sequence[Result]) -> Iterator[str]:
    """With repeats, a line on the share of replies that passed, since that of cases can flatter."""
    results = [result for result in results if result.status != "unscored"]
    passes, runs = sum(r.passes for r in results), sum(r.runs for r in results)
    if any(result.runs > 1 for result in results):
        yield f"Replies that passed: {percent(100 * passes / runs)} ({passes:,}/{runs:,})"


def passed_runs(result: Result) -> str:
    """` (passed 2 of 5 runs)` for a case with repeats, and otherwise nothing."""
    return f" (passed {result.passes} of {result.runs} runs)" if result.runs > 1 else ""


def tool_call(call: ToolCall) -> str:
    """The tool's name and its arguments, on one line."""
    return f"{call.name} {json_line(call.arguments)}"


def change_of_score(decision: Decision, in_both: str) -> str:
    """The change on the paired cases, with its interval and p-value. Blank if none are paired."""
    if not (overall := decision.overall).difference:
        return ""
    entries = [*overall.before.entries.values(), *decision.results.entries.values()]
    cases = f"{count(len(overall.paired), 'case')} {in_both}"
    cases += ", counting every repeat" * any(entry.counts.runs > 1 for entry in entries)
    cases += ", ignoring points" * any(entry.test.points != 1 for entry in entries)
    p_value = chance(overall.p_value or 0)
    return f"Change on the {cases}: {difference(*overall.difference)}, {p_value} for a drop"


def interval(low: float, high: float) -> str:
    """A range of percentages, with enough decimals that it never looks like certainty."""
    low, high = min(low, 99.99), max(high, 0.01)
    places = next((n for n in (0, 1) if 0 < round(high, n) != round(low, n) < 100), 2)
    return f"{round(low, places):g}-{round(high, places):g}%"


def chance(p_value: float) -> str:
    """A p-value, never rounded to zero."""
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.{2 if p_value >= 0.1 else 3}f}"


def difference(mean: float, low: float, high: float) -> str:
    """A change in points, with its interval."""
    return f"{mean:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"


def metric_move(change: MetricChange, *metrics: Metric) -> str:
    """A metric's change, with its number of cases if the `metrics` rest on other cases too."""
    same = [change["before"], change["after"]] == [metric["mean"] for metric in metrics]
    same &= len({metric["n"] for metric in metrics}) == 1
    cases = "" if same else f" on the {count(change['cases'], 'case')} in both"
    return f"{change['change']:+.3f}{cases}"


def metric_lines(
    after: Mapping[str, Metric], before: Mapping[str, Metric], changes: Mapping[str, MetricChange]
) -> Iterator[str]:
    """A line for each headline metric, with its earlier value if it has one.

    Of many fields, it gives those whose accuracy fell most, and then the lowest.
    """
    fields = [name for name in after if name.startswith("accuracy:")]
    fields.sort(
        key=lambda n: (min(changes[n]["change"], 0) if n in changes else 0, after[n]["mean"])
    )
    left_out = set(fields[_MOST_FIELDS:])
    for name, now in after.items():
        line = f"{clip(name)} {now['mean']:.3f} (n = {now['n']})"
        if then := before.get(name):
            line += f"   was {then['mean']:.3f} (n = {then['n']})"
            line += f", {metric_move(changes[name], then, now)}" if name in changes else ""
        if name not in left_out and is_headline(name, after):
            yield line
    if left_out:
        lowest = min(after[name]["mean"] for name in left_out)
        yield f"and {count(len(left_out), 'more field')} at {lowest:.3f} or above (see --json)"


def weakest_labels(labels: Mapping[str, Mapping[str, LabelFigures]]) -> Iterator[str]:
    """For each field, a line on the label with the lowest F1, unless that is perfect."""
    for field, of_field in labels.items():
        name, worst = min(of_field.items(), key=lambda pair: pair[1]["f1"])
        if worst["f1"] < 1:
            figures = "{f1:.3f} (precision {precision:.3f}, recall {recall:.3f}, n = {n})"
            which = f"The {clip(field, 40)} label" if field else "The label"
            yield f"{which} with the lowest F1: {clip(name, 40)} {figures.format(**worst)}"


def spend_line(spend: Json) -> str:
    """The calls that were made or cached, and their cost."""
    parts = [count(spend["calls"], "call")]
    skipped = spend.get("judge_skipped")
    if spend["judge_calls"] or skipped:
        saved = f" ({skipped} skipped after another check failed)" if skipped else ""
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
