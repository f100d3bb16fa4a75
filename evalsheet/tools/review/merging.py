"""A mark beside the earlier marks of its case: is it new, a repeat, or at odds with one of them?"""

from collections.abc import Sequence
from dataclasses import dataclass

from evalsheet.core.text import quoted
from evalsheet.store.reviews import Reviewed
from evalsheet.tools.review.marks import Mark


class Refused(Exception):
    """Why a mark cannot be applied to the case as it is now."""


class Disagreement(Refused):
    """The mark would replace what another mark or label says."""


class Outdated(Exception):
    """The mark comes from an earlier download than one that has been applied."""


def _said(mark: Reviewed) -> tuple[object, ...]:
    return mark.verdict, mark.check, mark.assertion_type, mark.expected


@dataclass(frozen=True)
class Earlier:
    """The marks that were applied to a case before `mark`, which would be stored as `new`."""

    mark: Mark
    new: Reviewed
    of_case: Sequence[Reviewed]

    @property
    def of_reply(self) -> list[Reviewed]:
        """Those of the same reply. A row with no fingerprint is of any version of the case."""
        same = (old for old in self.of_case if old.reply == self.new.reply)
        return [old for old in same if not self.mark.seen or old.case == self.new.case]

    @property
    def addition(self) -> Reviewed | None:
        """The latest mark that added the case, if this row is one that adds it."""
        adds = self.mark.input.strip() and not self.mark.seen
        return next((old for old in reversed(self.of_case) if adds and old.input), None)

    def _revises(self, old: Reviewed) -> bool:
        """Whether this is a later mark of the same person.

        Every exported file starts as review.csv, so that name is no sign of who filled it in. A row
        with the same time as an earlier one was edited after its download, by anyone.
        """
        is_later = not self.mark.marked_at or self.mark.marked_at > old.marked_at
        return bool(self.mark.signature) and old.reviewer == self.mark.signature and is_later

    @property
    def is_outdated(self) -> bool:
        """Whether a later mark of the same person has been applied."""
        own = (old for old in self.of_reply if old.reviewer == self.new.reviewer)
        return any("" < self.mark.marked_at < old.marked_at for old in own)

    @property
    def _standing(self) -> list[Reviewed]:
        """Those of the reply, less any that its reviewer replaced before they gave this one.

        Without a time, a return to an earlier mark cannot be told from an earlier file.
        """
        replaced = [old for old in self.of_reply if self.mark.marked_at and self._revises(old)][:-1]
        return [old for old in self.of_reply if not any(old is each for each in replaced)]

    @property
    def repeated(self) -> Reviewed | None:
        """The mark that said just the same. Whatever the sheet holds now is its owner's choice."""
        of_any_reply = self.addition or (self.mark.expected and not self.mark.seen)
        candidates = self.of_case if of_any_reply else self._standing
        return next((old for old in candidates if _said(old) == _said(self.new)), None)

    @property
    def gave_this_verdict(self) -> bool:
        """Whether this verdict on this check has been applied."""
        return any(_said(old)[:2] == _said(self.new)[:2] for old in self._standing)

    @property
    def gave_this_correction(self) -> bool:
        """Whether this correction has been applied."""
        return any(old.expected and _said(old)[1:] == _said(self.new)[1:] for old in self._standing)

    def author_of(self, case: str) -> Reviewed | None:
        """The mark that made the case what it is, given its fingerprint now."""
        marks = self.of_case if self.addition else self.of_reply
        return next((old for old in reversed(marks) if old.made == case), None)

    @property
    def _opposed(self) -> list[Reviewed]:
        return [old for old in self.of_reply if old.verdict not in ("", self.new.verdict)]

    @property
    def wrote_the_label(self) -> bool:
        """Whether this reviewer is taking back a label of their own."""
        return any(old.labelled and self._revises(old) for old in self._opposed)

    @property
    def own_with_effect(self) -> list[Reviewed]:
        """This reviewer's earlier marks that changed the sheet or the labels."""
        return [old for old in self.of_reply if (old.made or old.labelled) and self._revises(old)]

    def kind_before(self, check: int) -> str:
        """The assertion_type of that check before any of these marks replaced it, if one did."""
        return next((old.was for old in self.of_reply if old.replaced == check), "")

    def _disagreement(self, old: Reviewed, first: str, second: str) -> Disagreement:
        other = "now" if old.who == self.new.who else self.new.who
        return Disagreement(f"{old.who} {first}, and {other} {second}")

    def require_agreement(self) -> None:
        """Raises Disagreement if someone else gave the other verdict, and nobody this one."""
        if not self.new.verdict or any(old.verdict == self.new.verdict for old in self._standing):
            return
        for old in self._opposed:
            if not self._revises(old):
                raise self._disagreement(old, f"marked it {old.verdict}", self.new.verdict)

    def require_own(self, check: int) -> None:
        """Raises Disagreement if someone else's correction is in the check of that number."""
        old = next((old for old in reversed(self.of_reply) if old.replaced == check), None)
        if old is None:
            return
        is_retyped = not self.mark.seen and old.reviewer == self.new.reviewer
        if not (self.addition or is_retyped or self._revises(old)):
            first, second = (
                f"expects {quoted(each.expected, 60)}" if each.expected else "takes the reply"
                for each in (old, self.new)
            )
            raise self._disagreement(old, first, second)
