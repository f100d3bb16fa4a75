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

    @property
    def repeated(self) -> Reviewed | None:
        """The mark that said just the same. Whatever the sheet holds now is its owner's choice."""
        of_any_reply = self.addition or (self.mark.expected and not self.mark.seen)
        candidates = self.of_case if of_any_reply else self.of_reply
        return next((old for old in candidates if _said(old) == _said(self.new)), None)

    @property
    def gave_this_verdict(self) -> bool:
        """Whether this verdict on this check has been applied."""
        return any(_said(old)[:2] == _said(self.new)[:2] for old in self.of_reply)

    @property
    def gave_this_correction(self) -> bool:
        """Whether this correction has been applied."""
        return any(old.expected and _said(old)[1:] == _said(self.new)[1:] for old in self.of_reply)

    def author_of(self, case: str) -> Reviewed | None:
        """The mark that made the case what it is, given its fingerprint now."""
        marks = self.of_case if self.addition else self.of_reply
        return next((old for old in reversed(marks) if old.made == case), None)

    def _is_by_its_reviewer(self, old: Reviewed) -> bool:
        return bool(self.mark.signature) and old.reviewer == self.mark.signature

    @property
    def _opposed(self) -> list[Reviewed]:
        return [old for old in self.of_reply if old.verdict not in ("", self.new.verdict)]

    @property
    def wrote_the_label(self) -> bool:
        """Whether this reviewer is taking back a label of their own."""
        return any(old.labelled and self._is_by_its_reviewer(old) for old in self._opposed)

    def require_agreement(self) -> None:
        """Raises Disagreement if someone else's verdict stands, or one that changed the sheet."""
        if not self.new.verdict or any(old.verdict == self.new.verdict for old in self.of_reply):
            return
        for old in self._opposed:
            if old.made or not self._is_by_its_reviewer(old):
                other = "now" if old.who == self.new.who else self.new.who
                raise Disagreement(
                    f"{old.who} marked it {old.verdict}, and {other} {self.new.verdict}"
                )

    def require_own(self, author: Reviewed) -> None:
        """Raises Disagreement unless a correction may replace that one: it is the same person's.

        Every exported file starts as review.csv, so that name is no sign of who filled it in.
        """
        is_retyped = not self.mark.seen and author.reviewer == self.new.reviewer
        if not (self.addition or is_retyped or self._is_by_its_reviewer(author)):
            first, second = (
                f"expects {quoted(each.expected, 60)}" if each.expected else "takes the reply"
                for each in (author, self.new)
            )
            raise Disagreement(f"{author.who} {first}, and {self.new.who} {second}")
