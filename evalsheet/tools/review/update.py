"""What `review --apply` changed and turned down, as JSON and as lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from evalsheet.core import hints
from evalsheet.core.records import Check, Json
from evalsheet.core.text import clip, count, listed, quoted
from evalsheet.reports.calibration import reviewers_agreement
from evalsheet.store.reviews import FILE as REVIEWED
from evalsheet.tools.calibrate.labels import FILE as LABELS
from evalsheet.tools.review.changes import Changes

_WORDS = {
    "relabelled": "CHANGED",
    "unchanged": "AS IT IS",
    "invalid": "REFUSED",
    "refused": "REFUSED",
    "disagreed": "DISAGREE",
}


@dataclass(frozen=True)
class Update:
    """What the reviews change."""

    each: Sequence[Changes]  # one for each file
    sheet: str  # its name, for messages
    reviewers: Json | None  # how often they agree
    dry_run: bool

    def _told(self, part: str) -> dict[str, str]:
        """By id, what one part of each file's changes says of the case."""
        told = defaultdict[str, dict[str, None]](dict)
        for changes in self.each:
            for name, text in getattr(changes, part).items():
                told[name][text] = None
        return {name: "; ".join(texts) for name, texts in told.items()}

    @property
    def is_whole(self) -> bool:
        """Whether no mark was turned down."""
        return not any(c.invalid or c.refused or c.disagreed for c in self.each)

    def as_json(self) -> Json:
        """What `review --apply --json` prints."""
        disagreed = self._told("disagreed")
        return {
            "edited": _once(edit.case.id for c in self.each for edit in c.edits),
            "added": [row["id"] for c in self.each for row in c.added],
            "labelled": _once(name for c in self.each for name, _, _ in c.labels.values()),
            "refused": self._told("invalid") | self._told("refused") | disagreed,
            "disagreed": list(disagreed),
            "unchanged": self._told("unchanged"),
            "already_applied": _once(name for c in self.each for name in c.done),
            "notes": self._told("notes"),
            "reviewers": self.reviewers,
            "dry_run": self.dry_run,
        }

    def lines(self) -> Iterator[str]:
        """What `review --apply` prints."""
        found = self.as_json()
        for edit in (edit for changes in self.each for edit in changes.edits):
            place = f"{clip(edit.case.id)} (row {edit.case.row})"
            yield f"EDIT     {place}: {_stated(edit.old)} becomes {_stated(edit.new)}"
        for row in (row for changes in self.each for row in changes.added):
            check = Check(row["assertion_type"], row["expected"])
            yield f"NEW      {clip(row['id'])}: {quoted(row['input'], 60)}, {_stated(check)}"
        if found["labelled"]:
            yield f"LABEL    {listed(found['labelled'], 50)}"
        yield from (f"NOTE     {clip(n)}: {clip(note, 500)}" for n, note in found["notes"].items())
        for part, word in _WORDS.items():
            reasons = self._told(part)
            for why in _once(reasons.values()):
                names = [name for name, reason in reasons.items() if reason == why]
                yield f"{word:8} {listed(names, 50)}: {why}{'.' * (why[-1] not in '.?')}"
        if found["disagreed"]:
            yield (
                f"The first word stands, and {REVIEWED} keeps both. To change one, edit {LABELS} "
                f"or {self.sheet}. To let a file win throughout, apply it with --force."
            )
        if self.reviewers:
            yield reviewers_agreement(self.reviewers)
        if done := found["already_applied"]:
            yield f"Already applied from this file or another, so left as it is: {listed(done)}."
        cases = len({*found["edited"], *found["added"]})
        if not (cases or found["labelled"]):
            yield "Nothing to change."
        elif self.dry_run:
            yield "A dry run: nothing was written."
        else:
            if cases:
                yield f"Wrote {count(cases, 'case')} to {self.sheet}. Next: {hints.command('run')}"
            if labels := len({key for changes in self.each for key in changes.labels}):
                calibrate = hints.command("calibrate", LABELS)
                yield f"Wrote {count(labels, 'label')} to {LABELS}. To test the judge: {calibrate}"
            yield f"Commit {REVIEWED} too, so that no mark is applied twice."


def _once(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _stated(check: Check) -> str:
    return f"{check.kind} {quoted(check.expected, 60)}" if check.expected else check.kind
