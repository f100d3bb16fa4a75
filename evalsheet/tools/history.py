"""`history`: the results at each commit, and the commit that broke a case. It calls no model."""

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from evalsheet.core import git
from evalsheet.core.files import require_format, shown
from evalsheet.core.records import Json
from evalsheet.core.text import clip, count, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.reports.figures import percent
from evalsheet.settings import merge, read_keys
from evalsheet.store.results import FORMAT, RESULTS, SUMMARY
from evalsheet.store.revision import Revision

log = logging.getLogger("evalsheet")

_BAR = 25  # characters


def look_back(
    folder: Path, flags: Mapping[str, object], last: int | None, case: str | None, ink: str
) -> tuple[Json, list[str]]:
    """What `history` prints, as JSON and as lines: of one case, or else of the score.

    `ink` is two characters: the full part of a bar, and the rest.
    """
    out = merge(read_keys(folder), flags).out
    history = History(folder, out, last)
    if history.shallow:
        log.warning("This clone is shallow, so commits are missing. Run `git fetch --unshallow`.")
    if case is None:
        commits = list(history.scores())
        nothing = f"No commit has results yet. Run the suite, then commit {out}/."
        return {"commits": commits}, [*_score_lines(commits, ink)] or [nothing]
    name = nfc(case.strip())
    states, culprit = history.case(name), history.culprit(name)
    facts = {"case": name, "broke_in": culprit and culprit["commit"], "commits": states}
    return facts, [*_case_lines(name, states, culprit)]


@dataclass(frozen=True)
class Commit:
    """A commit, as `git log` gives it."""

    id: str
    parents: Sequence[str]
    date: str
    subject: str

    def as_json(self) -> Json:
        """Its id, date and subject."""
        return {"commit": self.id, "date": self.date, "subject": self.subject}


def _score_fields(text: str) -> Json:
    summary = json.loads(text)
    require_format(summary.get("format"), FORMAT, SUMMARY)
    score = summary["score"]
    if score is not None and not 0 <= score <= 100:
        raise ValueError(score)
    counts = {name: int(summary[name]) for name in ("passed", "total", "errors", "skipped")}
    counts |= {"unscored": int(summary["unscored"])} if "unscored" in summary else {}
    identity = {"model": summary["model"], "fingerprint": summary["fingerprints"]["results"]}
    return {"score": score, **counts, **identity}


def _warn_unreadable(commit: Commit, error: Exception) -> None:
    cause = error if isinstance(error, InputError) else f"its {SUMMARY} is damaged."
    log.warning(f"Commit {commit.id[:8]} is left out: {clip(str(cause), 200)}")


class History:
    """The commits of the current branch that changed a suite's results, oldest first.

    It follows first parents, as the commits of two branches side by side would show rises and
    falls that no change caused.
    """

    def __init__(self, folder: Path, out: str, last: int | None = None) -> None:
        """Raises InputError outside a git repository."""
        self.shallow = git.is_shallow(folder)
        if self.shallow is None:
            raise InputError(
                f"{shown(folder)} is not in a git repository, so it has no history. Run "
                f"`git init`, and commit {out}/ after each run."
            )
        self._folder = folder
        self._out = Path(os.path.relpath(folder / out, folder)).as_posix()
        self._ids: set[str] = set()  # of every run that has been read
        self._states: dict[tuple[str, str], Json | None] = {}  # by case and commit
        self.commits = self._changes(*([f"--max-count={last}"] if last else []), "HEAD")

    def _changes(self, *revisions: str) -> list[Commit]:
        return self._log(*revisions, "--", f"{self._out}/{RESULTS}", f"{self._out}/{SUMMARY}")

    def _log(self, *arguments: str) -> list[Commit]:
        command = ("--literal-pathspecs", "log", "--first-parent", "--no-show-signature", "-z")
        layout = ("--encoding=UTF-8", "--format=%H%n%P%n%cs%n%s")
        text = git.git(self._folder, *command, *layout, *arguments) or ""
        records = (record.split("\n", 3) for record in reversed(text.split("\0")) if record)
        return [Commit(name, parents.split(), *rest) for name, parents, *rest in records]

    def scores(self) -> Iterator[Json]:
        """The score and the counts at each commit whose summary can be read."""
        for commit in self.commits:
            if text := Revision(self._folder, commit.id).text(f"{self._out}/{SUMMARY}"):
                try:
                    yield commit.as_json() | _score_fields(text)
                except (InputError, ValueError, LookupError, TypeError, AttributeError) as error:
                    _warn_unreadable(commit, error)

    def case(self, name: str) -> list[Json]:
        """The case at each commit. Its status is "absent" where the results lack it."""
        states = [state for commit in self.commits if (state := self._state(name, commit))]
        if name not in self._ids:
            hint = suggest(name, self._ids)
            raise InputError(f"No committed results have a case {quoted(name)}.{hint}")
        return states

    def _state(self, name: str, commit: Commit) -> Json | None:
        if (name, commit.id) not in self._states:
            self._states[name, commit.id] = self._read_state(name, commit)
        return self._states[name, commit.id]

    def _read_state(self, name: str, commit: Commit) -> Json | None:
        try:
            run = Revision(self._folder, commit.id).results(self._out)
        except InputError as error:
            _warn_unreadable(commit, error)
            return None
        if not run:
            return None
        results = {result.id: result for result in run.results}
        self._ids.update(results)
        found = results.get(name)
        return commit.as_json() | {
            "score": run.summary["score"],
            "status": found.status if found else "absent",
            "actual": found.actual if found else "",
            "reason": found.reason if found else "",
        }

    def _status(self, name: str, revision: str) -> str:
        """The case's status at a revision, read at the last commit that changed the results."""
        changes = self._changes("--max-count=1", revision)
        state = self._state(name, changes[0]) if changes else None
        return str(state["status"]) if state else "absent"

    def culprit(self, name: str) -> Json | None:
        """The case at the commit that broke it, or at the merge that lost its fix."""
        commit = self._blame(name, "HEAD", self.commits)
        return self._state(name, commit) if commit else None

    def _blame(self, name: str, tip: str, commits: Sequence[Commit]) -> Commit | None:
        """The first failure after the last pass. An error in between is not yet a failure."""
        failure, passed, oldest = None, False, tip
        for commit in reversed(commits):
            state, oldest = self._state(name, commit) or {}, commit.id
            if passed := state.get("status") == "pass":
                break
            if state.get("status") == "fail":
                failure = commit
        if failure is None:
            return None
        # A merge that discards a branch's results changes nothing, so `commits` lacks it.
        for commit in reversed(self._log("--merges", tip, f"^{oldest}", "--")):
            if self._lost_a_fix(name, commit):
                return commit
        if passed and len(failure.parents) == 2:
            ours, theirs = failure.parents
            inner = self._blame(name, theirs, self._changes(theirs))
            # A break that our side also had was fixed there, so the merge brought it back.
            if (
                inner
                and git.git(self._folder, "merge-base", "--is-ancestor", inner.id, ours) is None
            ):
                return inner
        return failure if passed else None

    def _lost_a_fix(self, name: str, merge: Commit) -> bool:
        """Whether a merged branch made the case pass, and the merge fails it."""
        for theirs in merge.parents[1:]:
            if self._status(name, theirs) == "pass" and self._status(name, merge.id) == "fail":
                base = git.git(self._folder, "merge-base", merge.parents[0], theirs)
                if base and self._status(name, base.strip()) in ("fail", "absent"):
                    return True
        return False


def _title(commit: Json) -> str:
    return f"{commit['commit'][:8]}  {commit['date']}"


def _score_lines(commits: Sequence[Json], ink: str) -> Iterator[str]:
    previous = None
    for commit in commits:
        score = commit["score"]
        full = math.floor(_BAR * (score or 0) / 100)
        moved = f"{score - previous:+.1f}" if None not in (score, previous) else ""
        errors = f" ({count(commit['errors'], 'error')})" if commit["errors"] else ""
        yield (
            f"{_title(commit)}  {ink[0] * full}{ink[1] * (_BAR - full)} {percent(score):>5} "
            f"{moved:>6}  {clip(commit['subject'], 50)}{errors}"
        )
        previous = score


def _case_lines(name: str, states: Sequence[Json], culprit: Json | None) -> Iterator[str]:
    """Each change of the case's status, then the commit to blame."""
    for status, alike in groupby(states, lambda state: state["status"]):
        first = next(alike)
        yield f"{_title(first)}  {status:6}  {clip(first['subject'], 60)}"
    yield ""
    if culprit:
        yield f"BROKE  {name} in {_title(culprit)}  {clip(culprit['subject'], 60)}"
        yield f"       {clip(culprit['reason'], 240)}"
    elif states[-1]["status"] == "pass":
        yield f"{name} passes in the last committed results."
    elif any(state["status"] == "pass" for state in states):
        yield f"{name} has not failed since it last passed."
    else:
        yield f"{name} passed in none of these commits, so none of them broke it."
