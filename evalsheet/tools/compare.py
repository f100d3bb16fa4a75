"""`compare`: what changed between two runs, and which of two answers a judge prefers."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix
from pathlib import Path

from evalsheet.checks.classes import with_details
from evalsheet.checks.judge import Pair, has_a_choice
from evalsheet.core import git
from evalsheet.core.records import (
    Attachment,
    Case,
    Check,
    Json,
    Outcome,
    Result,
    Rules,
    Run,
    fails_a_critical_rule,
)
from evalsheet.core.snapshots import (
    Baseline,
    Entry,
    Results,
    Test,
    changed_grading,
    outcomes_for,
    rules_in,
    test_of,
)
from evalsheet.core.stats import (
    SIGNIFICANT,
    Counts,
    drop_p_value,
    paired_difference,
    two_sided_sign_test,
)
from evalsheet.core.text import clip, count, listed, quoted
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.pairing import Change, Pairing, find_renames
from evalsheet.models.calls import Calls
from evalsheet.reports.calibration import calibration_note
from evalsheet.reports.figures import chance, difference, metric_lines, percent
from evalsheet.reports.terminal import INDENT, MOST_IN_FULL
from evalsheet.runs import fingerprints
from evalsheet.settings import merge
from evalsheet.sheet.request_columns import found_again
from evalsheet.store.journal import Journal, case_of
from evalsheet.store.results import RESULTS, read_run
from evalsheet.store.revision import Revision
from evalsheet.tools.calibrate.asking import Asker, judge_settings, reason, winner
from evalsheet.tools.calibrate.lines import judge_spend_line

log = logging.getLogger("evalsheet")


_LEFT_OUT: dict[str, Change] = {
    "removed": "removed",
    "new": "new",
    "edited": "edited",
    "gaps": "gap",
    "ungraded": "error",
}
_WHY_NOT_PAIRED = {
    "removed": "only A ran",
    "new": "only B ran",
    "gaps": "a rule that only B has fails",
    "ungraded": "an error struck",
}


def compare(
    folder: Path,
    flags: Mapping[str, object],
    names: tuple[str, str],
    progress: Callable[[int], AbstractContextManager[Callable[[], None]]],
    *,
    pairwise: bool,
) -> Json:
    """Compares two folders or commits. With `pairwise`, a judge rates the answers that differ."""
    settings = judge_settings(folder, flags)
    comparison = Comparison(*(_read_side(folder, settings.out, name) for name in names))
    found = comparison.figures()
    if pairwise:
        with Calls(folder, settings) as calls:
            asker = Asker(calls, has_a_choice)
            with progress(2 * len(comparison.differing)) as asker.on_answer:
                preferred = comparison.preferences(asker)
        preferred["calibration"] = calibration_note(folder, asker.name, "pairwise")
        found |= {"pairwise": preferred, **asker.spend()}
    return found


@dataclass(frozen=True)
class Side:
    """One of the two runs."""

    name: str
    run: Run
    known: Mapping[str, Test]  # the tests as they were run, where more than the results remains
    files: Mapping[str, Sequence[Attachment]]  # by id, what those tests attached

    @cached_property
    def _outcomes(self) -> Mapping[str, Sequence[Outcome]]:
        return with_details(self.run)

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self.run.summary.get("rules", ()))

    def entry(self, result: Result) -> Entry:
        """The result as the gate pairs it. Without `known`, its test has only what results hold."""
        outcomes = self._outcomes.get(result.id, ())
        test = self.known.get(result.id) or test_of(case_of(result, outcomes, {}), ())
        if ruled := self._rules.checks_for(result.category):
            own = Counter(test.checks + test.ruled) - Counter(ruled)
            test = replace(test, checks=tuple(own.elements()), ruled=ruled)
        rules = rules_in(self.run.summary["fingerprints"]["grading"])
        counts = Counts(result.passes, result.runs)
        return Entry(
            test, result.status, counts, result.actual, *outcomes_for(test, outcomes), rules
        )

    def as_json(self) -> Json:
        """The run's name, model and score."""
        summary: Json = dict(self.run.summary)
        return {"name": self.name} | {k: summary[k] for k in ("model", "score", "passed", "total")}


def _if_as_run(cases: Sequence[Case], run: Run) -> dict[str, Test]:
    columns = run.summary["test_columns"]
    same = fingerprints.of_tests(cases, columns) == run.summary["fingerprints"]["tests"]
    return {case.id: test_of(case, columns) for case in cases} if same else {}


def _read_side(folder: Path, out: str, name: str) -> Side:
    """A results folder, or a suite's folder, or else a commit of the suite in `folder`."""
    places = [folder / name, Path(name)]
    for place in (*places, *(place / out for place in places)):
        if (place / RESULTS).is_file():
            run, place = read_run(place), place.resolve()
            journals = (Journal(suite, str(place)) for suite in (folder, place.parent))
            known, files = {}, {}
            for made in (a for each in journals for a in each.attempts_of(run) if a.reply):
                case = made.job.case
                known[case.id] = test_of(case, list(case.cells))
                files[case.id] = made.request.all_files
            return Side(name, run, known, files)
    try:
        commit = git.resolve_commit(folder, name)
    except InputError as error:
        raise InputError(
            f"{name} is not a folder with a {RESULTS}, nor a commit. {error}"
        ) from None
    if found := (revision := Revision(folder, commit)).results(out, verify=True):
        with suppress(InputError):  # without that commit's sheet, the results tell what they can
            cases = revision.cases(merge({}, found.summary["settings"]))
            known = _if_as_run(cases, found)
            return Side(name, found, known, {c.id: c.all_files for c in cases if c.id in known})
        return Side(name, found, {}, {})
    raise InputError(f"{name} has no {out}/{RESULTS}. Choose a commit that holds the results.")


def _comparable(a: Result, old: Entry, b: Result, new: Entry) -> tuple[Entry, Entry]:
    """Where one side's checks are unknown, the check that its results show stands for them."""
    if old.test.checks and new.test.checks:
        return old, new
    shown = [(result.assertion_type, result.expected) for result in (a, b)]
    checks = [(c.kind, c.expected) for c in old.test.checks or new.test.checks]
    same = set(shown) <= set(checks) if checks else shown[0] == shown[1]
    if same:
        return old, replace(new, test=replace(new.test, checks=old.test.checks))
    return old, replace(new, test=replace(new.test, checks=(*old.test.checks, Check(*shown[1]))))


class Comparison:
    """Two runs, paired by the cases that are the same test in both, and that both graded."""

    def __init__(self, a: Side, b: Side) -> None:
        self._a, self._b = a, b
        self._same_sheet = len({side.run.summary["fingerprints"]["tests"] for side in (a, b)}) == 1
        before, after = ({r.id: r for r in side.run.results} for side in (a, b))
        old = {name: a.entry(result) for name, result in before.items()}
        new = {name: b.entry(result) for name, result in after.items()}
        self._renamed = find_renames(old, new)
        for name, was in self._renamed.items():
            before[name], old[name] = before.pop(was), old.pop(was)
        for name in old.keys() & new.keys():
            old[name], new[name] = self._alike(before[name], old[name], after[name], new[name])
        metrics = [side.run.summary["metrics"] for side in (a, b)]
        self._pairing = Pairing(Baseline(old, metrics=metrics[0]), Results(new, metrics=metrics[1]))
        self._paired = [(before[name], after[name]) for name in self._pairing.paired]
        self.differing = [(old, new) for old, new in self._paired if old.actual != new.actual]
        if not self._paired:
            raise InputError(
                f"{a.name} and {b.name} have no case in common that both graded as the same "
                "test, so there is nothing to compare. Name two runs of one sheet."
            )

    def _alike(self, a: Result, old: Entry, b: Result, new: Entry) -> tuple[Entry, Entry]:
        """Makes two entries equal in those parts of the test that either side does not hold."""
        if self._same_sheet:
            return old, replace(new, test=old.test)
        if fails_a_critical_rule([*old.rule_outcomes, *new.rule_outcomes]):  # so its row says
            new = replace(new, test=replace(new.test, critical=old.test.critical))
        if not (a.id in self._a.known and b.id in self._b.known):
            new = replace(new, test=replace(new.test, cells=old.test.cells))
        return _comparable(a, old, b, new)

    def _categories(self) -> Json:
        tallies: dict[str, Counter[str]] = {}
        for a, b in self._paired:
            passed = {"a": int(a.status == "pass"), "b": int(b.status == "pass")}
            tallies.setdefault(b.category, Counter()).update({"n": 1, **passed})
        return {name: dict(tallies[name]) for name in sorted(tallies) if name}

    def _cautions(self) -> Iterator[str]:
        a, b = (side.run.summary["fingerprints"]["grading"] for side in (self._a, self._b))
        if parts := changed_grading(a, b):
            yield f"The runs were graded differently ({listed(parts)}), which may move results too."
        if any(new.points != 1 for _, new in self._paired):
            yield "B - A counts every case once, whereas the scores weigh them by their points."
        if regraded := [
            new.id
            for old, new in self._paired
            if old.actual == new.actual and old.status != new.status and old.runs == new.runs == 1
        ]:
            yield f"The answer is the same in {listed(regraded)}: its check or its judge changed."
        for side in () if self._same_sheet else (self._a, self._b):
            if not side.known and (side.run.summary["test_columns"] or not side.run.outcomes):
                yield (
                    f"The sheet changed between the runs, and {side.name} does not hold its tests "
                    "in full, so an edited test may be paired here."
                )

    def figures(self) -> Json:
        """What `compare --json` prints, without the judge's part."""
        pairs, named = self._pairing.counts(self._pairing.paired), self._pairing.named
        mean, low, high = paired_difference(pairs)
        return {
            "a": self._a.as_json(),
            "b": self._b.as_json(),
            "paired": len(pairs),
            "broke": named("broke"),
            "worse": named("worse"),
            "fixed": named("fixed"),
            "renamed_from": self._renamed,
            "changed": [b.id for a, b in self.differing if a.status == b.status],
            **{key: named(change) for key, change in _LEFT_OUT.items()},
            "difference": mean,
            "interval": [low, high],
            "p_value": drop_p_value(pairs),
            "p_value_gain": drop_p_value((after, before) for before, after in pairs),
            "categories": self._categories(),
            "metrics": {"a": self._a.run.summary["metrics"], "b": self._b.run.summary["metrics"]},
            "metric_changes": self._pairing.metric_changes,
            "cautions": list(self._cautions()),
            "cases": {
                b.id: {"input": b.input, "a": a.actual, "b": b.actual, "reason": b.reason}
                for a, b in self._paired
                if (a.status, a.actual) != (b.status, b.actual)
            },
        }

    def preferences(self, asker: Asker) -> Json:
        """Asks the judge, in both orders. A win or loss is B's, and counts if the orders agree."""
        if asker.name in (self._a.run.summary["model"], self._b.run.summary["model"]):
            log.warning(f"{asker.name} judges its own answers, which models favour. See --judge.")
        pairs = []
        for a, b in self.differing:
            files = self._b.files.get(b.id) or self._a.files.get(a.id, ())
            pairs.append(Pair(b.input, a.actual, b.actual, found_again(asker.calls.folder, files)))
        choices = asker.in_both_orders(pairs)
        differing = [b.id for _, b in self.differing]
        ids: dict[str, list[str]] = {"wins": [], "losses": [], "ties": [], "errors": []}
        reasons, inconsistent = {}, 0
        for name, (straight, swapped) in zip(differing, choices, strict=True):
            failures = [c for c in (straight, swapped) if isinstance(c, NoVerdict)]
            verdict = winner(straight) + winner(swapped)
            outcome = "errors" if failures else {"BB": "wins", "AA": "losses"}.get(verdict, "ties")
            ids[outcome].append(name)
            reasons[name] = reason(failures[0] if failures else straight)
            inconsistent += not failures and winner(straight) != winner(swapped)
        wins, losses = len(ids["wins"]), len(ids["losses"])
        return {
            "judge": asker.name,
            **{outcome: len(names) for outcome, names in ids.items()},
            "inconsistent": inconsistent,
            "p_value": two_sided_sign_test(wins, losses),
            "ids": ids,
            "reasons": reasons,
        }


# What `compare` prints.


def _from_first_difference(a: str, b: str) -> tuple[str, str]:
    """Both answers from just before they differ, since long ones often start alike."""
    alike = len(commonprefix([a, b]))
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
    """The cases that moved, then whether the move is beyond chance."""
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
    for key, why in _WHY_NOT_PAIRED.items():
        if found[key]:
            yield f"Not paired: {why} {listed(found[key])}."
    yield from found["cautions"]
    if "pairwise" in found:
        yield from (*_preference_lines(found["pairwise"]), judge_spend_line(found))


def _preference_lines(found: Json) -> Iterator[str]:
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
