"""The steps that regress.py takes: load results that are fresh, load the baseline, ask again."""

from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from evalsheet.core import git, hints
from evalsheet.core.records import Costs, Expense, Json, Relayed
from evalsheet.core.snapshots import Baseline, Results, score_of
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.gate.costs import repriced
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import Evidence, gather, is_application, is_live
from evalsheet.gate.freshness import fresh_inputs, require_callable_fresh
from evalsheet.gate.last_run import LastRun
from evalsheet.gate.old_version import version_of, with_old_version
from evalsheet.gate.pairing import Pairing, classify, follow_renames, lost_checks
from evalsheet.gate.sampling import NotAsked, Sampler
from evalsheet.models.endpoint import filed_servers
from evalsheet.models.prices import stated_price
from evalsheet.models.providers import FAKE, parse_spec
from evalsheet.runs.inputs import DEFAULT_PROMPT, Inputs
from evalsheet.runs.metric_names import require_possible_metrics
from evalsheet.runs.scoring import snapshot_of
from evalsheet.settings import merge
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.baseline import parse_baseline, read_baseline
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.revision import Revision
from evalsheet.usercode import environment

_MOST_COMMITS, _MOST_CHARACTERS = 100, 10_000_000  # newest first, so that the gate stays quick

_KEPT_WITH_SAMPLES = ("allow_new_failures", "control")


def best_baseline(folder: Path, found: Decision, tip: str) -> Json | None:
    """The baseline in git's history that these results are furthest under, or None.

    Losses that were each accepted with a reason add up, and no single verdict shows that. Only the
    tests in both count, so a hard new case is no loss.
    """
    options = ("--first-parent", "--no-show-signature", f"--max-count={_MOST_COMMITS}")
    try:
        log = git.git(folder, "log", *options, "--format=%H %cs", tip, "--", BASELINE) or ""
    except InputError:  # there is no git
        return None
    flaky = {name: found.baseline.entries[name] for name in found.flaky}
    now, room = replace(found.results, entries={**found.results.entries, **flaky}), _MOST_CHARACTERS
    best: Json | None = None
    for commit, date in map(str.split, log.splitlines()):
        with suppress(InputError):
            text = Revision(folder, commit).text(BASELINE) or ""
            if (room := room - len(text)) < 0:
                break
            pairing = Pairing(parse_baseline(text), now)
            shared = pairing.entries(pairing.paired)
            old, new = (score_of(pair[side] for pair in shared) or 0 for side in (0, 1))
            if (gap := round(old - new, 4)) > (best["points_lower"] if best else 0):
                best = {"commit": commit, "date": date, "cases": len(shared)}
                best |= {"score": round(old, 4), "score_now": round(new, 4), "points_lower": gap}
    return best


class Gate:
    """The last results and the baseline, ready to compare."""

    def __init__(self, last: LastRun) -> None:
        self._last = last
        self.rules = last.settings

    def results(self) -> Results:
        """The last run. Raises InputError if anything that it read has changed since."""
        return self._results

    @cached_property
    def _inputs(self) -> Inputs:
        last = self._last
        return fresh_inputs(last.folder, last.keys, last.settings.out, last.run)

    @cached_property
    def _results(self) -> Results:
        last, summary, inputs = self._last, self._last.run.summary, self._inputs
        require_possible_metrics(inputs, self.rules.min_metric, measured=summary["metrics"])
        last.notes += require_callable_fresh(last.folder, last.settings, last.run)
        version, read = version_of(inputs, last.keys, summary["model"]), summary["fingerprints"]
        code = [read["model files"], read.get("imported"), *filter(None, [read.get("read")])]
        subject = digest([version and asdict(replace(version, flags=())), code])
        expense = last.journal.expense_of(last.run)
        return replace(
            snapshot_of(last.run, inputs.cases),
            version=version,
            subject=subject,
            servers=self._servers(),
            costs=self._costs(expense, subject),
            lacks_tokens=bool(expense.price and not expense.tokens),
            p95_seconds=expense.p95_seconds,
        )

    def _servers(self) -> dict[str, str]:
        """Results from another checkout tell only whether they used the server of the settings."""
        last, summary = self._last, self._last.run.summary
        if "servers" in (local := last.journal.local_facts(last.run)):
            return dict(local["servers"])
        if summary["replayed"] or summary.get("rerouted"):
            return {}
        with environment.of_suite(last.folder):
            return filed_servers(summary["model"], last.keys)

    def _costs(self, expense: Expense, subject: str) -> Costs | None:
        """A branch must not hide a dearer model by lowering its price, so REF's price wins."""
        last, model = self._last, self._last.run.summary["model"]
        if not (expense.price and expense.tokens):
            return None
        stated = stated_price(parse_spec(model), self.rules.prices)
        if (ref := last.reference) and ref.has_suite:
            theirs = stated_price(parse_spec(model), merge(ref.keys, {}).prices)
            if theirs != stated and self.rules.max_cost_growth is not None:
                which = f"The one at {ref.name} counts until it is merged" if theirs else "Check it"
                last.notes.append(f"This branch changes the price of {model}. {which}.")
            stated = theirs or stated
        price = [stated["input"], stated["output"]] if stated else expense.price
        return Costs(model, price, expense.tokens, digest([subject, expense.tokens])[:8])

    def baseline(self) -> Baseline:
        """With --against, that commit's, moved on by what this branch accepted with a reason."""
        last, summary = self._last, self._last.run.summary
        if summary["replayed"] and parse_spec(model := summary["model"]).provider.is_application:
            raise InputError(
                f"These results are a replay of {model}, which shows nothing of what that "
                f"application does now. Run with --model {model}."
            )
        baseline = read_baseline(last.folder)
        if last.reference:
            baseline = last.reference.baseline_for(baseline, last.keys, summary)
        elif baseline:
            baseline = repriced(baseline, self.rules.prices)
        if baseline is None:
            if self.rules.update:
                return Baseline({}, summary["model"])
            place = f" at {self.rules.against} or here" if last.reference else ""
            raise InputError(
                f"There is no {BASELINE}{place} to compare with. If the results are right, accept "
                f"them: {hints.command('regress', '--update')}"
            )
        if summary["replayed"]:
            self._require_replay_of(baseline)
        with environment.of_suite(last.folder):
            if baseline.version and not (baseline.servers or baseline.replayed):  # of format 2
                servers = filed_servers(baseline.model, baseline.version.settings)
                baseline = replace(baseline, servers=servers)
            baseline = replace(baseline, regraded=self._regraded(baseline))
        if last.reference:
            return with_old_version(baseline, self._results.version, last.reference)
        return baseline

    def _require_replay_of(self, baseline: Baseline) -> None:
        """A replay vouches only for the model and the requests that were recorded."""
        model = self._last.run.summary["model"]
        # Typed replies in place of a replay's are edits, and the gate names them one by one.
        is_typed_over = model == FAKE.name and baseline.replayed and not is_application(baseline)
        if baseline.model not in (model, FAKE.name) and not (
            is_typed_over or self.rules.reason.strip()
        ):
            against = f"--against {self.rules.against} " if self._last.reference else ""
            raise InputError(
                f"These results are a replay of {model}, and the baseline is from "
                f"{baseline.model}. Run with --model {baseline.model}, or accept the change of "
                f'model with {against}--update --reason "why".'
            )

    def _regraded(self, baseline: Baseline) -> set[str]:
        """The cases that fail a free check which the baseline's own answer now fails too."""
        results, grader = self._results, self._inputs.grader
        before, found = follow_renames(baseline, results).entries, set()
        for case in results.cases:
            old, new = before.get(case.id), results.entries[case.id]
            # An answer is not all of a tool loop, nor of a case that failed in different ways.
            is_whole = (
                old and case.tool_results is None and (old.status == "pass" or old.counts.runs == 1)
            )
            if old and is_whole and classify(old, new) in ("broke", "worse"):
                # The baseline holds an application's answer, and not the tool calls behind it.
                unseen = (
                    Relayed(steps=None, list_cost=None) if self._inputs.settings.relay else None
                )
                answer = replace(stored_reply(old.answer, "complete"), relayed=unseen)
                outcomes = grader.grade(case, answer)
                failed = {o.check for o in outcomes if o.status == "fail" and not o.check.rule}
                found |= {case.id} if failed & lost_checks(old, new) else set()
        return found

    def ask_again(self, results: Results, baseline: Baseline) -> Evidence | None:
        """Fresh samples of the cases that dropped, for `decide`. None if none can be had."""
        last, rules = self._last, self.rules
        has_errors = any(entry.status == "error" for entry in results.entries.values())
        if (
            not (rules.confirm and is_live(results) and baseline.grading)
            or has_errors
            or results.altered
        ):
            return None
        pairing = Pairing(baseline, results)
        try:
            with ExitStack() as held:
                found = gather(pairing, rules, Sampler(last, pairing, held))
        except (NotAsked, InputError) as why:
            # A gate that was not told to ask again still has a verdict: it excuses nothing.
            is_demanded = "confirm" in rules.given and not (
                rules.update and isinstance(why, NotAsked)
            )
            if is_demanded or not last.may_call:
                raise
            last.notes.append(f"No case was asked again, so none is excused. {why}".strip())
            return None
        kept = {name: last.flags[name] for name in _KEPT_WITH_SAMPLES if name in last.flags}
        if last.may_call and found.samples | last.gated.no_control and "?" not in str(kept):
            last.gated.flags = {"confirm": True, **kept}  # a URL's query may hold a secret
            last.gated.save()
        return found


def add_notes(found: Decision, last: LastRun) -> None:
    """Adds the notes that `decide` cannot know from the two snapshots."""
    summary, commit = last.run.summary, last.reference.commit if last.reference else ""
    found.notes += dict.fromkeys(last.notes)
    if last.run_flags is None:
        found.notes.append("These results were not made in this checkout.")
    if later := last.journal.later_run():
        prompt = summary["settings"].get("prompt", DEFAULT_PROMPT)
        found.notes.append(
            f"A later run ({later}) is not judged here. These results are of "
            f"{summary['model']} with {prompt}."
        )
    if found.removed and commit and git.is_behind(last.folder, commit):
        found.notes.append(
            f"This branch lacks commits of {last.settings.against}, so a case that was added "
            "there counts as removed. Merge or rebase before you accept anything."
        )
    if last.settings.confirm and summary.get("altered") and (found.broke or found.worse):
        found.notes.append(
            "The suite's own runner changes replies, and the gate cannot repeat that. "
            "So no case was asked again, and none is excused."
        )
    if not found.errors:
        found.best = best_baseline(last.folder, found, commit or "HEAD")
