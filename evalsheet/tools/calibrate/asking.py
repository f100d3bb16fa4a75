"""Asks a judge many questions outside a run, behind a run's cache, retries and caps."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from evalsheet.checks.judge import Pair, PairwiseJudge
from evalsheet.core.records import Json, Reply, Request
from evalsheet.core.secrets import hide_secrets
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import judge_endpoint
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.store.journal import Journal
from evalsheet.store.results import read_run

Q = TypeVar("Q")
T = TypeVar("T")
Choice = tuple[str, str] | NoVerdict  # the winner and the reason, or why there is none
# Shows progress through so many questions, and gives the function that counts one.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
NONE = "none"  # in place of a verdict that could not be had
_WHERE = ("base_url", "api_key_env")


class Report(NamedTuple):
    """What `audit` or `calibrate` found."""

    data: Json  # for --json
    lines: list[str]  # for a terminal
    fails: bool = False  # a check is weak, or the judge is under the bar


def winner(choice: Choice) -> str:
    """A, B or tie, or NONE if the judge gave no verdict."""
    return NONE if isinstance(choice, NoVerdict) else choice[0]


def reason(choice: Choice) -> str:
    """The judge's reason, or why it gave no verdict."""
    return str(choice) if isinstance(choice, NoVerdict) else choice[1]


def judge_settings(folder: Path, flags: Mapping[str, object]) -> Settings:
    """The settings for asking a judge. If no flag names one, it is that of the last run."""
    keys, given = read_keys(folder), dict(flags)
    for name in _WHERE:  # the judge is the only model that is called
        if name in given:
            given.setdefault(f"judge_{name}", given.pop(name))
    earlier: Json = {}
    if "judge" not in given:
        with suppress(InputError):
            out = str((keys | given).get("out", Settings.out))
            earlier = Journal(folder, out).flags_of(read_run(folder / out)) or {}
    kept = {n: v for n, v in earlier.items() if n.startswith("judge") or n in ("model", *_WHERE)}
    return merge(keys, (kept if None not in kept.values() else {}) | given)


class Asker:
    """The judge as a Model. Making one checks the key and the price, and calls nothing."""

    def __init__(self, calls: Calls, is_readable: Callable[[Reply], bool]) -> None:
        self._model = calls.open_checked(judge_endpoint(calls.folder, calls.settings), is_readable)
        self.calls = calls
        self._noting: list[Request] | None = None
        self.unreached = False  # some call failed, which says nothing about the judge's quality
        self.on_answer: Callable[[], None] = lambda: None

    @property
    def name(self) -> str:
        """The judge's name, as reports give it."""
        return self._model.name

    def __call__(self, request: Request) -> Reply:
        if self._noting is not None:
            self._noting.append(request)
            raise NoVerdict
        try:
            return hide_secrets(self._model(request))
        except NoVerdict:
            self.unreached = True
            raise

    def _forget_cached(self, ask: Callable[[Q], object], questions: Sequence[Q]) -> None:
        """A pass that calls nothing, to learn which stored verdicts --no-cache will replace."""
        if self.calls.settings.no_cache and self._model.cache:
            self._noting = []
            for question in questions:
                with suppress(NoVerdict):
                    ask(question)
            self._model.cache.forget(self._noting)
            self._noting = None

    def each(self, ask: Callable[[Q], T], questions: Sequence[Q]) -> list[T | NoVerdict]:
        """Asks the questions in parallel. Gives each one's answer or error, in order."""

        def answer(question: Q) -> T | NoVerdict:
            try:
                with self.calls.workers.job():
                    return ask(question)
            except NoVerdict as error:
                return NoVerdict(str(error))
            finally:
                self.on_answer()

        self._forget_cached(ask, questions)
        with ThreadPoolExecutor(self.calls.workers.threads) as pool:
            answers = list(pool.map(answer, questions))
        if self.unreached and self._model.is_replay:
            raise InputError(
                "The fake judge has no recorded verdict for this. Name a real one with "
                "--judge SPEC, such as --judge ollama:MODEL."
            )
        return answers

    def in_both_orders(self, pairs: Sequence[Pair]) -> list[tuple[Choice, Choice]]:
        """For each pair: the choice with `a` shown first, and with `b` shown first."""
        judge = PairwiseJudge(self.calls.folder, self.calls.settings)
        questions = [(pair, swap) for pair in pairs for swap in (False, True)]
        choices = self.each(lambda question: judge.ask(self, *question), questions)
        return list(zip(choices[::2], choices[1::2], strict=True))

    def spend(self) -> Json:
        """The calls and cost so far, as `--json` gives them."""
        return self.calls.spend() | {"replayed": self._model.is_replay}
