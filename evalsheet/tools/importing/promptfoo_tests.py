"""promptfoo's tests, with their variables and assertions, as cases."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from evalsheet.core.records import Check
from evalsheet.core.text import as_name
from evalsheet.errors import InputError
from evalsheet.sheet.cases import BadCheck, CheckReader
from evalsheet.tools.importing.convert import Loss
from evalsheet.tools.importing.promptfoo import CannotCarry, checks_of, filled, is_type
from evalsheet.tools.importing.promptfoo_files import FILE, Config, as_cell, as_list, data_in
from evalsheet.tools.importing.promptfoo_prompts import PREFIX, SUFFIX
from evalsheet.tools.importing.sources import table_records

Table = dict[str, Any]
_MOST_CASES = 100_000
_KEYS = {"description", "vars", "assert", "options", "metadata", "threshold"}
_TRANSFORMS = ("transform", "postprocess", "contextTransform")
_OPTIONS = {"prefix", "suffix", "disableVarExpansion", "disableDefaultAsserts", "provider"}
_NOT_APPLIED = "it is code, which is never run, and the checks would read the wrong text"


@dataclass
class Draft:
    """A test, with one value for each variable."""

    place: str
    test: Table
    values: Table = field(default_factory=dict)
    own: list[Check] = field(default_factory=list)
    shared: list[Check] = field(default_factory=list)  # from defaultTest
    lost: list[Loss] = field(default_factory=list)
    skip: str = ""

    @property
    def cells(self) -> dict[str, str]:
        """The variables, as text."""
        return {name: as_cell(value) for name, value in self.values.items()}


class TestReader:
    """Reads a config's tests. `transforms` are those of its providers."""

    def __init__(self, config: Config, read: CheckReader, transforms: Sequence[str]) -> None:
        self._config, self._read, self._transforms = config, read, transforms
        try:
            default = config.loaded(config.values.get("defaultTest"))
        except CannotCarry as error:
            raise InputError(f"{config.name}, defaultTest: {error}. Write it as YAML.") from None
        self._default = config.table(default, "defaultTest")
        self.options = config.table(self._default.get("options"), "defaultTest, options")

    def read(self) -> list[Draft]:
        """A draft for each test and each combination of its variables' values."""
        config, drafts = self._config, list[Draft]()
        tests = [*self._tests(config.values.get("tests"), "test"), *self._scenarios()]
        if not (config.values.get("tests") or tests):
            tests = [("defaultTest", {})]
        for place, test in tests:
            options = self.options | config.table(test.get("options"), f"{place}, options")
            given = self._variables(self._default, place) | self._variables(test, place)
            for name, option in ((PREFIX, "prefix"), (SUFFIX, "suffix")):
                given |= {name: options[option]} if options.get(option) else {}
            choices = [self._choices(value, options) for value in given.values()]
            if len(drafts) + math.prod(map(len, choices)) > _MOST_CASES:
                raise InputError(
                    f"{config.name}, {place}: there are over {_MOST_CASES:,} cases. Shorten the "
                    "lists in vars, or split the config."
                )
            for values in product(*choices):
                drafts.append(draft := Draft(place, test, dict(zip(given, values, strict=True))))
                self._fill(draft)
                self._add_checks(draft, options)
        return drafts

    def _tests(self, given: Any, label: str, nested: bool = False) -> Iterator[tuple[str, Table]]:
        config = self._config
        for number, item in enumerate(as_list(given), 1):
            place = f"{label} {number}"
            source = item.get("path", item) if isinstance(item, dict) else item
            if nested or not isinstance(source, str):
                yield place, config.table(item, place)
                continue
            try:
                for path in config.paths(source):
                    if path.suffix == ".csv":
                        yield from _csv_tests(path)
                    else:
                        yield from self._tests(data_in(path), f"{path.name}, test", nested=True)
            except CannotCarry as error:
                config.lose(place, "tests", source, error)

    def _scenarios(self) -> Iterator[tuple[str, Table]]:
        config = self._config
        for number, scenario in self._tests(config.values.get("scenarios"), "scenario"):
            tests = [*self._tests(scenario.get("tests", [{}]), "test")]
            for (first, data), (second, test) in product(
                self._tests(scenario.get("config", [{}]), "config"), tests
            ):
                place = f"{number}, {first}, {second}"
                variables = self._variables(data, place) | self._variables(test, place)
                assertions = as_list(data.get("assert")) + as_list(test.get("assert"))
                options = config.table(data.get("options"), place)
                options |= config.table(test.get("options"), place)
                yield (
                    place,
                    data | test | {"vars": variables, "assert": assertions, "options": options},
                )

    def _variables(self, test: Table, place: str) -> Table:
        config, given = self._config, test.get("vars")
        try:
            if isinstance(given, str):
                given = config.loaded(FILE + given.removeprefix(FILE))
        except CannotCarry as error:
            raise InputError(f"{config.name}, {place}, vars: {error}. List them.") from None
        table = config.table(given, f"{place}, vars")
        if len(named := {as_name(name): value for name, value in table.items()}) < len(table):
            raise InputError(f"{config.name}, {place}: two vars differ only in case. Rename one.")
        return named

    def _choices(self, value: Any, options: Table) -> list[Any]:
        """A list of texts, or a glob, makes a case for each."""
        if options.get("disableVarExpansion"):
            return [value]
        if isinstance(value, str) and value.startswith(FILE) and "*" in value:
            with suppress(CannotCarry):  # listed when it is loaded
                return [f"{FILE}{path.resolve()}" for path in self._config.paths(value)]
        return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]

    def _lose(self, draft: Draft, key: str, value: object, why: object) -> None:
        draft.lost.append(self._config.lose(draft.place, key, value, why))

    def _fill(self, draft: Draft) -> None:
        """Loads the variables that name files, and then fills in those that name others."""

        def completed(text: str) -> str:
            cells = {n: cell for n, cell in draft.cells.items() if "{{" not in cell}
            return filled(text, cells) if re.search(r"\{[{%]", text) else text

        def loaded(text: str) -> Any:
            value = self._config.loaded(text)
            return value.removesuffix("\n") if isinstance(value, str) else as_cell(value)

        for step in (loaded, completed):
            for name, value in draft.values.items():
                try:
                    if isinstance(value, str) and name not in (PREFIX, SUFFIX):
                        draft.values[name] = step(value)
                except CannotCarry as error:
                    self._lose(draft, f"vars.{name}", value, error)
                    draft.skip = f"its variable {name} was not imported"

    def _add_checks(self, draft: Draft, options: Table) -> None:
        test = self._default | draft.test
        unknown = {key: test[key] for key in test if key not in _KEYS}
        unknown |= {f"options.{k}": v for k, v in options.items() if k not in _OPTIONS}
        # With any of these, promptfoo's verdict is not that of all the checks on the reply.
        void = [("provider's transform", code, _NOT_APPLIED) for code in self._transforms]
        if test.get("threshold") not in (None, 1, "1"):
            void.append(("threshold", test["threshold"], "here every check must pass"))
        for key, value in unknown.items():
            if key.removeprefix("options.") in (*_TRANSFORMS, "assertScoringFunction"):
                void.append((key, value, _NOT_APPLIED))
                continue
            self._lose(draft, key, "" if key == "provider" else value, "it has no counterpart")
            if key in ("options.transformVars", "provider", "providerOutput"):
                draft.skip = f"its {key} was not imported"
        if options.get("provider") != self.options.get("provider"):
            self._config.note(draft.place, "one judge grades all cases; --judge names it")
        for loss in void:
            self._lose(draft, *loss)
        shared = None if options.get("disableDefaultAsserts") else self._default.get("assert")
        for checks, given in ((draft.shared, shared), (draft.own, draft.test.get("assert"))):
            for assertion in self._assertions(given, draft.place):
                try:
                    if void:
                        raise CannotCarry(f"it depends on the {void[0][0]}")
                    checks += map(self._read, self._checks(assertion, draft))
                except (CannotCarry, BadCheck) as error:
                    self._lose(draft, "assert", assertion.get("cell", assertion), error)

    def _assertions(self, given: Any, place: str, nested: bool = False) -> Iterator[Table]:
        for item in as_list(given):
            one = self._config.table(item, f"{place}, assert")
            is_plain = one.keys() <= {"type", "assert", "metric"}
            if one.get("type") == "assert-set" and is_plain and not nested:
                yield from self._assertions(one.get("assert"), place, nested=True)
            else:
                yield one

    def _checks(self, assertion: Table, draft: Draft) -> list[Check]:
        note = partial(self._config.note, draft.place)
        if "cell" in assertion:
            return checks_of(as_cell(assertion["cell"]), draft.cells, note)
        if any(key in assertion for key in _TRANSFORMS):
            raise CannotCarry("its transform is code, which is never run; try `field` or --extract")
        if assertion.get("weight") == 0:
            raise CannotCarry("with weight 0 it never fails, and here every check must pass")
        if not is_type(kind := as_cell(assertion.get("type"))):
            raise CannotCarry(f"there is no check like {kind or 'this'}")
        if "provider" in assertion or "rubricPrompt" in assertion:
            note("one judge, with its own prompt, grades all cases; --judge names it")
        value, no = self._config.loaded(assertion.get("value")), "not-" * kind.startswith("not-")
        bar = assertion.get("threshold", 0.75 if "similar" in kind else None)
        if kind.endswith("equals") and isinstance(value, dict | list):
            kind, value = no + "is-json", {"const": value}
        elif kind.endswith("contains") and isinstance(value, str) and value != value.strip():
            kind, value = kind + "-all", [value]  # only an item of a list keeps its spaces
        if isinstance(value, list):
            if not kind.endswith(("-all", "-any")):
                raise CannotCarry("its value is a list, and the check takes one")
            escaped = (re.sub(r'["\\]', r"\\\g<0>", as_cell(item)) for item in value)
            value = ",".join(f'"{item}"' for item in escaped)
        if bar is not None and not re.fullmatch(r"\d+(?:\.\d+)?", as_cell(bar)):
            raise CannotCarry("its threshold is not a number from 0 up")
        head = kind if bar is None else f"{kind}({as_cell(bar)})"
        return checks_of(f"{head}:{as_cell(value)}", draft.cells, note)


def _csv_tests(path: Path) -> Iterator[tuple[str, Table]]:
    for place, cells in table_records(path, ["__expected", "__expected1"], "utf-8", True):
        test: Table = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
        for column, text in cells.items():
            name = column.removeprefix("__")
            if name == column:
                test["vars"][name] = text
            elif not text.strip() or name in ("metric", "index"):
                continue
            elif name.startswith("expected"):
                test["assert"].append({"cell": text.strip()})
            elif name.startswith("metadata"):
                test["metadata"][name.partition(":")[2]] = text
            elif name in ("prefix", "suffix"):
                test["options"][name] = text
            else:
                test["providerOutput" if name == "provideroutput" else name] = text
        yield f"{path.name}, {place}", test
