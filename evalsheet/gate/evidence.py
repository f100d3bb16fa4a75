"""Which cases are asked again, of which version, and what the answers excuse.

A drop is excused only by evidence. The old version runs on today's machine, so it shares whatever
is not in git, and its failures are evidence only where nothing else could have changed: at an API
that is asked at the baseline's own server. Everywhere else it can show a drop but excuse none, and
the baseline's record decides.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from evalsheet.core.records import Check
from evalsheet.core.snapshots import Entry, Results, Snapshot, changed_grading
from evalsheet.core.stats import Counts
from evalsheet.gate import control, record
from evalsheet.gate.pairing import Pairing, lost_checks, new_rules_failed
from evalsheet.models.providers import parse_spec
from evalsheet.settings import Settings

_IN_QUESTION = {"worse": lost_checks, "gap": new_rules_failed}
_SECOND_LOOK = -1  # the number of a sample that picks suspects, and so is no evidence against them


class Draw(NamedTuple):
    """One fresh sample of one case."""

    side: Literal["old", "new"]
    id: str
    number: int


class NoControl(Exception):
    """Why the old version cannot be asked."""


class Source(Protocol):
    """Where fresh samples come from."""

    def failed_checks(self, draws: Sequence[Draw]) -> Sequence[frozenset[Check]]:
        """The checks that each sample did not pass.

        Raises NoControl if the old side cannot be had.
        """

    def old_server(self) -> str:
        """A fingerprint of the old version's server. Blank unless that is the baseline's API."""


@dataclass
class Evidence:
    """What asking again found."""

    samples: dict[str, Counts] = field(default_factory=dict)  # of the new version
    pairs: dict[str, control.Pairs] = field(default_factory=dict)  # of both versions
    confirmed: set[str] = field(default_factory=set)  # shown to have dropped
    excused: set[str] = field(default_factory=set)
    drifted: set[str] = field(default_factory=set)  # the provider fails them for both versions
    below_control: bool = False  # the suite as a whole
    record_p_value: float | None = None  # of the suite as a whole, if the record decides
    no_control: str = ""  # why the old version was not asked

    @property
    def below_record(self) -> bool:
        """Whether the suite as a whole passes less often than its record says."""
        return self.record_p_value is not None and self.record_p_value <= record.SUITE_LEVEL


def is_live(results: Results) -> bool:
    """Whether asking again could give another reply."""
    is_recorded = results.replayed or results.calls_replayed
    return not is_recorded and parse_spec(results.model).provider.makes_calls


def is_application(snapshot: Snapshot) -> bool:
    """Whether its model is the user's own code or service."""
    return parse_spec(snapshot.model).provider.is_application


def same_servers(servers: dict[str, str], baseline: Snapshot) -> bool:
    """Whether each role was asked at the baseline's server.

    A judge or embedder that only one side uses comes with a new or edited test instead.
    """
    then = baseline.servers
    return "model" in then and "model" in servers and then | servers == servers | then


def same_request(results: Results, baseline: Snapshot) -> bool:
    """Whether the same API is sent what it was sent for the baseline, and is graded alike."""
    return (
        same_servers(results.servers, baseline)
        and results.version is not None
        and results.version == baseline.version
        and not (results.altered or changed_grading(baseline.grading, results.grading))
    )


def _passes_less(old: Entry, new: Entry) -> bool:
    return new.counts.passes * old.counts.runs < old.counts.passes * new.counts.runs


class _Inquiry:
    def __init__(self, pairing: Pairing, source: Source) -> None:
        self._after, self._before = pairing.after.entries, pairing.before.entries
        self._pairing, self._source, self.changes = pairing, source, pairing.changes
        # No sample can excuse these, so none is paid for.
        self._settled = {n for n, entry in self._after.items() if entry.is_critical}
        self._settled.update(pairing.before.regraded)
        self.dropped = self._open("broke", "worse")

    def _open(self, *changes: str) -> list[str]:
        return [n for n, was in self.changes.items() if was in changes and n not in self._settled]

    def passing_less(self) -> list[str]:
        passing = self._open("still passing")
        return [name for name in passing if _passes_less(self._before[name], self._after[name])]

    def gaps(self) -> list[str]:
        return [name for name in self._open("new", "gap") if self._after[name].status == "fail"]

    def second_look(self) -> list[str]:
        """Noise that failed some cases may have passed a broken one, so steady ones are retried."""
        records = {n: each for n, old in self._before.items() if (each := record.record_of(old))}
        steady = {name for name, (passes, runs) in records.items() if passes == runs}
        if not self.dropped or len(steady) == len(records):
            return []
        once = [n for n in self._open("still passing") if self._after[n].counts.runs == 1]
        draws = [Draw("new", name, _SECOND_LOOK) for name in once if name in steady]
        return [d.id for d, passed in zip(draws, self._passed(draws), strict=True) if not passed]

    def _passed(self, draws: Sequence[Draw]) -> Iterator[bool]:
        """For a case that got worse or fails a new rule, only the checks in question count."""
        for draw, failed in zip(draws, self._source.failed_checks(draws), strict=True):
            if in_question := _IN_QUESTION.get(self.changes[draw.id]):
                failed &= in_question(self._before[draw.id], self._after[draw.id])
            yield not failed

    def ask_pairs(self, numbers: Mapping[str, int]) -> dict[str, tuple[bool, bool]]:
        draws = [Draw(side, *each) for each in numbers.items() for side in ("old", "new")]
        passed = self._passed(draws)
        return {name: (next(passed), next(passed)) for name in numbers}

    def ask_new(self, numbers: Mapping[str, range]) -> dict[str, int]:
        passed = self._passed([Draw("new", n, each) for n in numbers for each in numbers[n]])
        return {name: sum(next(passed) for _ in each) for name, each in numbers.items()}

    def ask_control(self, suspects: Sequence[str], found: Evidence) -> None:
        try:
            compared = control.compare(suspects, self.ask_pairs)
        except NoControl as why:
            found.no_control = str(why)
            return
        found.pairs, found.below_control = compared.pairs, compared.broad
        found.samples = {name: Counts(got.new, got.runs) for name, got in found.pairs.items()}
        found.confirmed = compared.dropped()

    def suite_p_value(self, without: Collection[str] = ()) -> float:
        paired = (name for name in self._pairing.paired if name not in without)
        return record.suite_p_value(self._pairing.entries(paired))

    def ask_record(self, names: Sequence[str], found: Evidence, *, alone: bool = False) -> None:
        """A case with no record is neither confirmed nor excused. `alone` is without the suite."""
        records = {n: each for n in names if (each := record.record_of(self._before[n]))}
        is_broad = records and not alone and self.suite_p_value() <= record.SUITE_LEVEL
        certain = bool(found.confirmed or is_broad)
        samples, dropped = record.compare(records, self.ask_new, blocks_anyway=certain)
        # Both tests start from the same samples, so the longer series holds the shorter.
        for name, got in samples.items():
            found.samples[name] = max(got, found.samples.get(name, got), key=lambda c: c.runs)
        found.confirmed |= dropped
        found.excused |= records.keys() - dropped


def gather(pairing: Pairing, rules: Settings, source: Source) -> Evidence:
    """Asks again for each case that dropped, until the evidence confirms or excuses it."""
    inquiry, found = _Inquiry(pairing, source), Evidence()
    results, baseline = pairing.after, pairing.before
    before, dropped = baseline.entries, inquiry.dropped
    if same_request(results, baseline) and not rules.control:
        if rules.against:  # so the branch is not the cause, whatever the samples would say
            return found
        inquiry.ask_record(dropped, found)
        unrecorded = (name for name in dropped if not record.record_of(before[name]))
        samples = record.look_for_a_pass(unrecorded, inquiry.ask_new)
        found.samples |= samples
        found.excused |= {name for name, got in samples.items() if got.passes}
    else:
        doubtful = inquiry.passing_less() + (
            inquiry.second_look() if is_application(results) else []
        )
        gaps = inquiry.gaps() if rules.allow_new_failures or rules.policy != "cases" else []
        inquiry.ask_control([*dropped, *doubtful, *gaps], found)
        server = found.pairs and results.servers and source.old_server()
        if server and same_servers({**results.servers, "model": server}, baseline):
            found.drifted = {n for n in dropped if found.pairs[n].old == found.pairs[n].new == 0}
            if not rules.against:  # then a provider's drift is worth knowing of too
                inquiry.ask_record(sorted(found.drifted), found, alone=True)
            found.excused |= set(dropped) - found.confirmed
            return found
        inquiry.ask_record([n for n in (*dropped, *doubtful) if n not in found.confirmed], found)
    # A case that blocks by itself is left out, or it would be held against the others too.
    blocking = {*dropped, *found.confirmed, *baseline.regraded} - found.excused
    found.record_p_value = inquiry.suite_p_value(without=blocking)
    return found


def draws_for_records(names: Iterable[str]) -> list[Draw]:
    """The samples that make these cases' records.

    The run itself chose them, so it is not counted.
    """
    return [Draw("new", name, number) for name in names for number in range(record.RUNS)]


def make_records(names: Sequence[str], baseline: Snapshot, source: Source) -> dict[str, Counts]:
    """How often the checks that each case passes in the baseline pass again."""
    draws, passes = draws_for_records(names), dict.fromkeys(names, 0)
    for (_, name, _), failed in zip(draws, source.failed_checks(draws), strict=True):
        if (entry := baseline.entries[name]).status != "pass":
            failed &= {outcome.check for outcome in entry.all_outcomes if outcome.status == "pass"}
        passes[name] += not failed
    return {name: Counts(passes[name], record.RUNS) for name in names}
