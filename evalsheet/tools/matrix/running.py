"""Which runs a matrix makes, and making them under one budget, cache and judge."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from evalsheet.core.files import shown, state_folder
from evalsheet.core.records import Json, Run
from evalsheet.core.text import digest, listed, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.models.calls import Shared
from evalsheet.models.endpoint import judge_endpoint
from evalsheet.models.providers import Provider, parse_spec
from evalsheet.models.spend import added_up
from evalsheet.reports.html import Origin
from evalsheet.runs.estimate import estimate
from evalsheet.runs.inputs import DEFAULT_PROMPT
from evalsheet.runs.setup import Setup, in_turn, validated
from evalsheet.runs.suite import Suite, starter_run
from evalsheet.settings import FILE, Settings, flag, merge, read_keys
from evalsheet.store.outputs import in_results
from evalsheet.tools.matrix.page import matrix_page
from evalsheet.tools.matrix.ranking import Entrant, Ranking, ranked
from evalsheet.tools.show import attempts_by_case
from evalsheet.usercode import environment

log = logging.getLogger("evalsheet")


_PAGE = "matrix.html"
_OF_A_SERVER = ("base_url", "api_key_env", "header")
_OF_A_PROVIDER = (*_OF_A_SERVER, "param", "params", "body")


@dataclass(frozen=True)
class Combination:
    """A prompt with a model, or a variant: one run of the matrix."""

    name: str
    keys: Json  # those of evalsheet.toml that apply to it
    flags: Json

    @property
    def settings(self) -> Settings:
        """Its keys and flags, merged."""
        return merge(self.keys, self.flags)

    @property
    def folder_name(self) -> str:
        """A name for its results folder, which no other combination has."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", self.name)[:60].strip("-")
        return f"{readable or 'run'}-{digest(self.name)[:6]}"


class Matrix:
    """The combinations that the flags choose. Their results and the page go in the folder `out`."""

    def __init__(
        self,
        folder: Path,
        flags: Json,
        out: str,
        prompts: Sequence[str],
        models: Sequence[str],
        variants: Sequence[str],
    ) -> None:
        keys = read_keys(folder)
        self._folder, self._out, self.settings = folder, out, merge(keys, flags)
        self._combinations = _combinations_of(keys, flags, prompts, models, variants)

    def estimate(self) -> Json:
        """The calls and the cost of all the runs, for --dry-run."""
        with self._validated() as setups:
            counted = added_up([estimate(setup.plan, setup.calls) for setup in setups])
        return counted | {"dry_run": True}

    def run(self, progress: Callable[[int], AbstractContextManager[Callable[[], None]]]) -> Ranking:
        """Runs every combination, ranks them and writes the page."""
        page = in_results(self._folder / self._out, _PAGE, "page")
        with self._validated() as setups:
            state_folder(self._folder)
            page.require_free()
            page.discard()  # an earlier ranking must not pass for this one's
            with progress(sum(len(setup.plan.jobs()) for setup in setups)) as advance:
                for setup in setups:
                    setup.on_scored = advance
                runs = _run_all(self._folder, setups)
        entrants = ranked([*map(_entrant, self._combinations, setups, runs)])
        page.write(matrix_page(Origin(self._folder), entrants))
        return Ranking(entrants, page.path)

    @contextmanager
    def _validated(self) -> Iterator[list[Setup]]:
        """Each combination's setup. Raises InputError with the problems of them all, each once."""
        folder, suite, combinations = self._folder, self.settings, self._combinations
        if suite.batch:
            log.warning("batch does not apply to a matrix, which has to time each reply.")
        setups: list[Setup] = []
        problems: dict[str, list[str]] = {}
        with ExitStack() as held:
            held.enter_context(environment.of_suite(folder))
            shared = held.enter_context(closing(Shared(folder, suite)))
            graded_as = _grading_of(folder, suite, [each.settings for each in combinations])
            for each in combinations:
                flags = each.flags | {"out": f"{self._out}/{each.folder_name}", "batch": False}
                try:
                    setup = validated(folder, each.keys, flags, shared, graded_as)
                    setups.append(held.enter_context(setup))
                except InputError as error:
                    for problem in error.problems:
                        problems.setdefault(problem, []).append(each.name)
            if problems:
                raise InputError(
                    *(
                        problem
                        if len(names) == len(combinations)
                        else f"{listed(names)}: {problem}"
                        for problem, names in problems.items()
                    )
                )
            yield setups


def _entrant(combination: Combination, setup: Setup, run: Run) -> Entrant:
    inputs = setup.plan.inputs
    prompt, out = inputs.settings.prompt or DEFAULT_PROMPT, shown(inputs.folder / setup.out)
    ids = [result.id for result in run.results]
    attempts = attempts_by_case(inputs.folder, combination.keys, setup.out, run, ids)
    return Entrant(combination.name, prompt, setup.plan.endpoint.name, out, run, attempts)


def _provider(spec: object) -> Provider:
    return parse_spec(str(spec)).provider


def _without(settings: Mapping[str, object], names: Sequence[str]) -> Json:
    return {name: value for name, value in settings.items() if name not in names}


def _lacks_a_server(provider: Provider) -> bool:
    return provider.is_api and not (provider.url or provider.url_env or provider.url_from_region)


def _pairs(prompts: Sequence[str], models: Sequence[str]) -> dict[str, Json]:
    """The settings of each prompt with each model, named by the parts that tell them apart."""
    given = {"prompt": [*dict.fromkeys(prompts)], "model": [*dict.fromkeys(models)]}
    axes = {key: values for key, values in given.items() if values}
    naming = [key for key in axes if len(axes[key]) > 1] or [*axes]
    pairs: dict[str, Json] = {}
    for values in product(*axes.values()) if axes else ():
        own = dict(zip(axes, values, strict=True))
        name = " with ".join(parse_spec(own[k]).name if k == "model" else own[k] for k in naming)
        pairs[name + f" ({len(pairs) + 1})" * (name in pairs)] = own  # a URL's query is not shown
    return pairs


def _variants(suite: Settings, names: Sequence[str]) -> dict[str, Json]:
    known = suite.variants or {}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            *(
                f"--variant: {FILE} has no variant {quoted(name)}.{suggest(name, known)}"
                for name in unknown
            )
        )
    return {name: known[name] for name in names or known}


def _combinations_of(
    keys: Json, flags: Json, prompts: Sequence[str], models: Sequence[str], names: Sequence[str]
) -> list[Combination]:
    """Each prompt with each model, and the variants that are named. With neither, all variants."""
    suite = merge(keys, flags)
    chosen = _pairs(prompts, models)
    for name, own in _variants(suite, names).items() if names or not chosen else ():
        chosen[f"variant {name}" if name in chosen else name] = own
    if not chosen:
        raise InputError(
            "There is nothing to compare. Repeat --prompt or --model, as in `--model "
            f"openai:gpt-6-luna --model anthropic:claude-haiku-5-5`, or add [variants.NAME] "
            f"tables to {FILE}."
        )
    providers = {name: _provider(own.get("model", suite.model)) for name, own in chosen.items()}
    has_chat = any(_lacks_a_server(providers[n]) and "base_url" not in chosen[n] for n in chosen)
    filed, found = _provider(suite.model), []
    for name, own in chosen.items():
        # A key must not go to a server that was named for another model.
        provider, its_keys, its_flags = providers[name], keys, flags
        is_beside_chat = has_chat and not _lacks_a_server(provider)
        if "base_url" in own or (is_beside_chat and "base_url" in flags):
            its_flags = _without(flags, _OF_A_SERVER)
        if provider.is_api and (lost := [flag(each) for each in flags if each not in its_flags]):
            log.warning(f"{name} has a server of its own, so it does not get {listed(lost)}.")
        if filed.makes_calls and provider != filed:
            its_keys = _without(keys, _OF_A_PROVIDER)
        elif "base_url" in own or (is_beside_chat and provider != filed):
            its_keys = _without(keys, _OF_A_SERVER)
        found.append(Combination(name, its_keys, its_flags | own))
    return found


def _grading_of(folder: Path, suite: Settings, runs: Sequence[Settings]) -> Settings | None:
    """The settings that name the judge for all: the suite's own, or else the first run's.

    None if every run is a replay that plays back its own verdicts.
    """
    live = [each for each in runs if _provider(each.model).kind != "replay"]
    if not (live or suite.judge):
        return None
    candidates = [suite, *live] if _provider(suite.model).makes_calls else [*live, suite]
    if named := suite.judge or suite.embedder:  # it shares the server of its own provider's model
        candidates.sort(key=lambda each: _provider(each.model) != _provider(named))
    for candidate in candidates:
        with suppress(InputError):
            if judge_endpoint(folder, candidate).provider.makes_calls or suite.judge:
                return candidate
    return candidates[0]  # if a judge is needed, the plan says what is missing


def _run_all(folder: Path, setups: Sequence[Setup]) -> list[Run]:
    """Makes the runs: servers side by side, but in turn on each, so that no run slows another."""
    loop, runs = starter_run(folder), {}
    by_server: dict[tuple[str, str], list[int]] = {}
    for position, setup in enumerate(setups):
        endpoint = setup.plan.endpoint
        by_server.setdefault((endpoint.provider.name, endpoint.base_url), []).append(position)

    def run_in_order(positions: list[int]) -> None:
        for position in positions:
            with in_turn(setups[position]):
                runs[position] = loop(Suite(setups[position]))

    with ThreadPoolExecutor(len(by_server)) as pool:
        list(pool.map(run_in_order, by_server.values()))
    return [runs[position] for position in range(len(setups))]
