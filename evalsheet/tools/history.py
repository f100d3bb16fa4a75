"""The results as git remembers them. It calls no model."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalsheet.core import git
from evalsheet.core.files import require_format, shown
from evalsheet.core.records import Json
from evalsheet.core.text import clip
from evalsheet.errors import InputError
from evalsheet.store.results import FORMAT, RESULTS, SUMMARY
from evalsheet.store.revision import Revision

log = logging.getLogger("evalsheet")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: Sequence[str]
    date: str
    subject: str

    def as_json(self) -> Json:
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
        shallow = git.git(folder, "rev-parse", "--is-shallow-repository")
        if shallow is None:
            raise InputError(
                f"{shown(folder)} is not in a git repository, so it has no history. Run "
                f"`git init`, and commit {out}/ after each run."
            )
        self.shallow = shallow.strip() == "true"
        self._folder = folder
        self._out = Path(os.path.relpath(folder / out, folder)).as_posix()
        self.ids: set[str] = set()  # every case that `case` has come across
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
        for commit in self.commits:
            if text := Revision(self._folder, commit.id).text(f"{self._out}/{SUMMARY}"):
                try:
                    yield commit.as_json() | _score_fields(text)
                except (InputError, ValueError, LookupError, TypeError, AttributeError) as error:
                    _warn_unreadable(commit, error)

    def case(self, name: str) -> list[Json]:
        """The case at each commit. Its status is "absent" where the results lack it."""
        return [state for commit in self.commits if (state := self._state(name, commit))]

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
        self.ids.update(results)
        found = results.get(name)
        return commit.as_json() | {
            "score": run.summary["score"],
            "status": found.status if found else "absent",
            "actual": found.actual if found else "",
            "reason": found.reason if found else "",
        }

    def _status(self, name: str, revision: str) -> str:
        """From the last commit that changed the results, which many revisions share."""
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
        for merge in reversed(self._log("--merges", tip, f"^{oldest}", "--")):
            if self._lost_a_fix(name, merge):
                return merge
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
