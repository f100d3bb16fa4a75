"""The replies that the last run's judge graded: a sample of them, and what labels say of all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from evalsheet.core.records import Json, Question, Run
from evalsheet.core.text import digest
from evalsheet.store.calibrations import threshold_of
from evalsheet.store.journal import Journal
from evalsheet.tools.calibrate.labels import Key, key_of, plain
from evalsheet.tools.calibrate.weighting import corrected, labels_to_halve, side_of, turns


@dataclass
class JudgedReply:
    """One distinct question that the judge answered."""

    id: str  # of the first case that asked it
    question: Question
    repeat: int  # with which the cache holds the verdict
    verdicts: Counter[bool] = field(default_factory=Counter)  # how often it passed, and failed


class Label(NamedTuple):
    """A person's verdict on a reply, beside that of the judge which is being measured."""

    key: Key
    human: bool
    judge: bool


class Judged:
    """What a run's judge graded. Of a run in another checkout, only the counts are known."""

    def __init__(self, folder: Path, out: str, run: Run) -> None:
        self.run = run
        self.threshold = threshold_of(run)
        self.replies: dict[Key, JudgedReply] = {}
        self.sizes = Counter[bool]()
        for attempt in Journal(folder, out).attempts_of(run):
            for asked in attempt.judgings:
                if asked.score is not None:
                    first = JudgedReply(attempt.job.case.id, asked.question, attempt.job.repeat)
                    reply = self.replies.setdefault(key_of(asked.question), first)
                    reply.verdicts[asked.score >= self.threshold] += 1
                    self.sizes[asked.score >= self.threshold] += 1
        scores = [(r.input, r.judge_score) for r in run.results if r.judge_score is not None]
        self.inputs = {key.input for key in self.replies} | {plain(text) for text, _ in scores}
        if not self.replies:
            self.sizes.update(score >= self.threshold for _, score in scores)

    def _shuffled(self) -> list[list[Key]]:
        """The judge's fails and its passes, each in an order that is random and always the same."""

        def place(key: Key) -> str:
            return digest([self.replies[key].id, self.replies[key].question[:4]])

        order = sorted(self.replies, key=place)
        failed = {key for key in order if self.replies[key].verdicts[False]}
        return [[key for key in order if (key in failed) == side] for side in (True, False)]

    def sample(self, size: int, taken: Collection[Key]) -> list[JudgedReply]:
        """Replies that are not `taken`, which bring the passes and fails to equal numbers."""
        sides = self._shuffled()
        left = [[key for key in side if key not in taken] for side in sides]
        had = [len(side) - len(rest) for side, rest in zip(sides, left, strict=True)]
        draws = [*map(iter, left)]
        chosen = [next(draws[side]) for side in islice(turns(had, [*map(len, left)]), size)]
        chosen.sort(key=digest)  # or the order would give the verdict away
        return [self.replies[key] for key in chosen]

    def is_sample(self, keys: Collection[Key]) -> bool:
        """Whether these are what `sample` draws, and not replies that somebody chose."""
        drawn = ([key in keys for key in side] for side in self._shuffled())
        return all(side == sorted(side, reverse=True) for side in drawn)

    def weights(self, labels: Sequence[Label]) -> list[float] | None:
        """How many of the run's verdicts each label stands for. None if a side has no label.

        The label of a reply that the run lacks goes by the verdict that the judge gives it now.
        """
        copies = Counter(label.key for label in labels)
        shares: list[Mapping[bool, float]] = []
        for label in labels:
            reply = self.replies.get(label.key)
            verdicts = reply.verdicts if reply else {label.judge: 1}
            shares.append({side: times / copies[label.key] for side, times in verdicts.items()})
        totals = {side: sum(share.get(side, 0) for share in shares) for side in (False, True)}
        if not all(totals[side] for side in self.sizes):
            return None
        return [
            sum(part * self.sizes[side] / totals[side] for side, part in share.items())
            for share in shares
        ]

    def pass_rate(self, labels: Sequence[Label]) -> Json:
        """The figures that labels of the run's own replies give. Empty if there is none."""
        said = defaultdict[Key, list[bool]](list)
        for label in labels:
            if label.key in self.replies:
                said[label.key].append(label.human)
        if not said:
            return {}
        rate: Json = {"judged": self.sizes[True] / self.sizes.total()}
        found = {"pass_rate": rate, "judged_replies": self.sizes.total(), "labelled": len(said)}
        sides = []
        for verdict, size in self.sizes.items():
            times = {key: n for key, each in self.replies.items() if (n := each.verdicts[verdict])}
            if not (known := [(times[key], fmean(said[key])) for key in said if key in times]):
                return found | {"pass_rate": rate | {"corrected": None, "interval": None}}
            sides.append(side_of(size, len(times), known))
        estimate, *interval = (round(share, 12) for share in corrected(sides))
        rate |= {"corrected": estimate, "interval": interval}
        return found | {"labels_to_halve": labels_to_halve(sides)}
