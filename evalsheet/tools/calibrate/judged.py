"""The replies that the last run's judge graded: a sample of them, and what labels say of all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from evalsheet.core.records import NOT_GRADED, Json, Question, Run
from evalsheet.core.text import digest
from evalsheet.store.calibrations import Draw, Rate, judged_in, read_draws, threshold_of
from evalsheet.store.journal import Journal
from evalsheet.tools.calibrate.labels import Key, key_of, plain
from evalsheet.tools.calibrate.weighting import Labelled, corrected, labels_to_halve, side_of, turns

_MOST_OF_A_DRAW = 0.9  # people skip a few rows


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
        self.run, self._draws = run, read_draws(folder)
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
        self._asked = {key._replace(output="") for key in self.replies}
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

    def draw_of(self, keys: Collection[Key]) -> Draw:
        """The chance of being drawn that each of a sheet's replies had, on this run's sides."""
        chances: dict[str, float] = {}
        for side in self._shuffled():
            drawn = list(takewhile(lambda key: key in keys, side))
            chances |= {_name(key): round(len(drawn) / len(side), 9) for key in drawn}
        return Draw(self._fingerprint, dict(sorted(chances.items())))

    def _labelled_draws(
        self, labels: Sequence[Label], share: float = _MOST_OF_A_DRAW
    ) -> list[Draw]:
        """The draws with that share labelled. No other says how these labels came about."""
        names = {_name(label.key) for label in labels}
        return [
            draw
            for draw in self._draws
            if len(names & draw.chances.keys()) >= share * len(draw.chances)
        ]

    @property
    def _fingerprint(self) -> str:
        return digest(sorted(self.replies))[:16]

    def _is_sample(self, keys: Collection[Key], draws: Sequence[Draw]) -> bool:
        """Whether these are all that `sample` drew, and not replies that somebody chose."""
        names = {name for draw in draws for name in draw.chances}
        if any(d.replies == self._fingerprint for d in draws) and names >= {*map(_name, keys)}:
            return True
        drawn = ([key in keys for key in side] for side in self._shuffled())
        return all(side == sorted(side, reverse=True) for side in drawn)

    def asks(self, key: Key) -> bool:
        """Whether the run puts this input and rubric to the judge, whatever the reply."""
        return key._replace(output="") in self._asked if self.replies else key.input in self.inputs

    def weights(self, labels: Sequence[Label], *, with_earlier: bool) -> list[float] | None:
        """How many of the run's verdicts each label stands for. None if a side has no label.

        `with_earlier`, the label of an earlier reply goes by the verdict that the judge gives it
        now. One of a question that the run does not ask stands for none.
        """
        times: dict[Key, Mapping[bool, int]] = {}
        for key, _, verdict in labels:
            if key in self.replies or (with_earlier and self.asks(key)):
                times[key] = self.replies[key].verdicts if key in self.replies else {verdict: 1}
        weights, draws = defaultdict[Key, float](float), self._labelled_draws(labels)
        for side, size in self.sizes.items():
            drawn_for = _drawn_for([key for key in times if times[key].get(side)], draws)
            if not (total := sum(times[key][side] * each for key, each in drawn_for.items())):
                return None
            for key, each in drawn_for.items():
                weights[key] += size * times[key][side] * each / total
        copies = Counter(label.key for label in labels)
        return [weights[label.key] / copies[label.key] for label in labels]

    def pass_rate(self, labels: Sequence[Label]) -> Json:
        """The figures that labels of the run's own replies give. Empty if there is none."""
        said = defaultdict[Key, list[bool]](list)
        for label in labels:
            if label.key in self.replies:
                said[label.key].append(label.human)
        if not said:
            return {}
        rate: Json = {"judged": self.sizes[True] / self.sizes.total()}
        found = {"pass_rate": rate, "verdicts": self.sizes.total(), "labelled": len(said)}
        found["random_sample"] = self._is_sample(said, self._labelled_draws(labels, 1))
        sides, draws = [], self._labelled_draws(labels)
        for verdict, size in self.sizes.items():
            times = {key: n for key, each in self.replies.items() if (n := each.verdicts[verdict])}
            if not (drawn_for := _drawn_for([key for key in said if key in times], draws)):
                return found | {"pass_rate": rate | {"corrected": None, "interval": None}}
            known = [Labelled(times[key], fmean(said[key]), w) for key, w in drawn_for.items()]
            sides.append(side_of(size, len(times), known))
        estimate, *interval = (round(share, 12) for share in corrected(sides))
        rate |= {"corrected": estimate, "interval": interval}
        return found | {"labels_to_halve": labels_to_halve(sides)}

    def rate_in(self, figures: Json) -> Rate | None:
        """The corrected rate among the figures of `calibrate --json`, if they have one."""
        if not (rate := figures.get("pass_rate")) or rate["corrected"] is None:
            return None
        graded = [r for r in self.run.results if r.status not in NOT_GRADED]
        is_whole = all(r.judge_score for r in graded) and self.sizes.total() == sum(
            r.runs for r in graded
        )
        counts = self.sizes.total(), is_whole, figures["labelled"], figures["random_sample"]
        return Rate(
            rate["judged"], rate["corrected"], rate["interval"], *counts, judged_in(self.run)
        )


def _drawn_for(keys: Collection[Key], draws: Sequence[Draw]) -> dict[Key, float]:
    """How many replies each was drawn for. One that somebody chose counts as an average one.

    These are equal within a side, unless the judge has changed since a draw. Each draw takes the
    start of the same order, so a reply's chance in all of them is its greatest in any.
    """
    chances = {key: max((d.chances.get(_name(key), 0) for d in draws), default=0) for key in keys}
    known = {key: 1 / chance for key, chance in chances.items() if chance}
    return dict.fromkeys(keys, fmean(known.values() or [1])) | known


def _name(key: Key) -> str:
    return digest(key)[:12]
