"""A promptfoo config as a whole suite: the sheet, the prompts and evalsheet.toml."""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from evalsheet import settings
from evalsheet.core.records import APPLIES_TO, REVIEW, Check, Json
from evalsheet.core.text import as_name, digest, lf, listed, storable
from evalsheet.errors import InputError
from evalsheet.sheet.cases import CheckReader
from evalsheet.tools.importing.convert import Converted
from evalsheet.tools.importing.promptfoo_files import Config, as_cell
from evalsheet.tools.importing.promptfoo_prompts import PREFIX, SUFFIX, Prompt, read_prompts
from evalsheet.tools.importing.promptfoo_providers import Provider, read_provider, read_providers
from evalsheet.tools.importing.promptfoo_tests import Draft, TestReader
from evalsheet.tools.importing.selection import kept_names, likely_answers

log = logging.getLogger("evalsheet")
_READ = {"prompts", "providers", "targets", "tests", "scenarios", "defaultTest", "evaluateOptions"}
_HARMLESS = {"description", "tags", "metadata", "outputPath", "sharing", "writeLatestResults"}
_HARMLESS |= {"$schema", "assertionTemplates", "definitions"}
_NOTES = ("note_description", "note_metadata", "note_not_imported")
_RUN_OPTIONS = {"repeat": "repeat", "maxConcurrency": "workers"}


def convert_config(path: Path, sheet: str, read: CheckReader) -> tuple[Converted, dict[str, str]]:
    """The sheet for a config, and the text of the suite's other files. Raises InputError."""
    config = Config(path)
    if _READ.isdisjoint(config.values):
        raise InputError(
            f"{config.name} has no prompts, providers or tests, so it is not a promptfoo config. "
            "Save other data as CSV, .xlsx, JSON or JSON Lines."
        )
    for key in sorted(config.values.keys() - _READ - _HARMLESS):
        config.lose("the top", key, "", "it has no counterpart")
    providers = read_providers(config)
    tests = TestReader(config, read, [p.transform for p in providers if p.transform])
    if not (drafts := tests.read()):
        why = (f"{loss}." for loss in config.lost)
        raise InputError(*why, f"{config.name} has no tests to import. List some under `tests`.")
    prompts = read_prompts(config, any({PREFIX, SUFFIX} & d.values.keys() for d in drafts))
    printed = {name for prompt in prompts for name in prompt.printed}
    for draft in drafts:
        for name in sorted(printed):
            if isinstance(draft.values.get(name), list | dict):
                config.note(draft.place, f"{name} is sent as JSON, which promptfoo would flatten")
        if not prompts:
            draft.skip = "no prompt was imported"
        if config.values.get("extensions"):
            draft.lost.append(config.lose(draft.place, "extensions", "", "hooks may change it"))

    columns, files = _columns(drafts, prompts), dict[str, str]()
    texts = {n for d in drafts for n, value in d.values.items() if value and isinstance(value, str)}
    structured = {name for draft in drafts for name in draft.values} - texts
    labels = {}
    for number, prompt in enumerate(prompts, 1):
        extension, text = prompt.file(columns, structured)
        files[name := f"prompts/v{number}{extension}"] = storable(text)
        labels[name] = prompt.label or f"v{number}"
    keys = {"tests": sheet} if sheet != "tests.csv" else {}
    keys |= _run_options(config) | _judge(config, tests.options.get("provider"))
    files[settings.FILE] = _toml(keys, _variants(config, labels, providers))

    for note, places in config.notes.items():
        log.warning(f"{config.name}, {listed([*dict.fromkeys(places)], 5)}: {note}.")
    rules = _rules(drafts)
    for draft in drafts:
        if draft.lost and draft.own:  # it would pass on the checks that are left
            draft.skip = draft.skip or "a part of it was not imported; see note_not_imported"
    converted = Converted(
        _rows(drafts, rules, columns),
        sum(bool(draft.skip) for draft in drafts),
        sum(not (draft.own or draft.skip) for draft in drafts),
        {old: new for old, new in columns.items() if old != new},
        [*dict.fromkeys(config.lost)],
        len(rules),
    )
    return converted, files


# The sheet


def _columns(drafts: Sequence[Draft], prompts: Sequence[Prompt]) -> dict[str, str]:
    """The column for each variable. The one that tells the cases apart best becomes `input`."""
    used = sorted({as_name(name) for prompt in prompts for name in prompt.variables})
    cells = [draft.cells for draft in drafts]
    names = [*dict.fromkeys([*(name for row in cells for name in row), *used])]
    aside = {"context", PREFIX, SUFFIX, *likely_answers(names)}
    aside |= {n for d in drafts for n, value in d.values.items() if isinstance(value, list | dict)}

    def fitness(name: str) -> tuple[bool, bool, bool, int]:
        size = sum(map(len, {row.get(name, "") for row in cells}))
        return name == "input", name in used, name not in aside, size

    asked = max((name for name in names if name != "context"), key=fitness, default="")
    # A prompt may not name a column that starts with `expected`.
    others = {n: re.sub("^(?=expected)", "note_", n) for n in names if n != asked}
    kept = kept_names([*others.values()], _NOTES)
    return ({asked: "input"} if asked else {}) | {old: kept[new] for old, new in others.items()}


def _rules(drafts: Sequence[Draft]) -> list[Check]:
    """The checks of defaultTest that are the same for all cases, which then give them up."""
    rules = [c for c in dict.fromkeys(drafts[0].shared) if all(c in d.shared for d in drafts)]
    # A rule is not applied to a case that is left for review, so one that lost a check needs none.
    if any(not (draft.own or draft.lost) and set(draft.shared) <= set(rules) for draft in drafts):
        rules = rules[1:]  # each case needs a check of its own
    for draft in drafts:
        draft.own += [check for check in draft.shared if check not in rules]
    return rules


def _rows(
    drafts: Sequence[Draft], rules: Sequence[Check], columns: Mapping[str, str]
) -> list[list[str]]:
    rows, seen = [], Counter[str]()
    for draft in drafts:
        about, metadata = as_cell(draft.test.get("description")), draft.test.get("metadata")
        seen[name := _slug(about) or "case-" + digest(storable(as_cell(draft.values)))[:10]] += 1
        while seen[name] > 1:
            seen[name := f"{name}-{seen[name]}"] += 1
        row = {"id": name} | _check_cells(draft.own or [Check(REVIEW, "")])
        row["category"] = as_cell(metadata.get("category")) if isinstance(metadata, dict) else ""
        row |= {columns[variable]: text for variable, text in draft.cells.items()}
        lost = "\n".join(f"{loss.column}: {loss.value or loss.why}" for loss in draft.lost)
        notes = dict(zip(_NOTES, (about, as_cell(metadata or None), lost), strict=True))
        rows.append(row | notes | {"skip": draft.skip})
    for number, rule in enumerate(rules, 1):
        rows.append({"id": f"default_{number}", APPLIES_TO: "all"} | _check_cells([rule]))
    checks = max(
        ([c for c in r if c.startswith(("expected", "assertion_type"))] for r in rows), key=len
    )
    optional = [c for c in (APPLIES_TO, "skip", *_NOTES) if any(row.get(c) for row in rows)]
    header = [*dict.fromkeys(["id", "input", *checks, "category", *columns.values(), *optional])]
    return [header, *([storable(lf(row.get(column, ""))) for column in header] for row in rows)]


def _check_cells(checks: Sequence[Check]) -> dict[str, str]:
    cells = dict[str, str]()
    for number, check in enumerate(checks, 1):
        suffix = f"_{number}" * (number > 1)
        cells |= {"expected" + suffix: check.expected, "assertion_type" + suffix: check.kind}
    return cells


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


# evalsheet.toml


def _run_options(config: Config) -> Json:
    keys = {}
    for name, value in config.table(
        config.values.get("evaluateOptions"), "evaluateOptions"
    ).items():
        if name in _RUN_OPTIONS:
            keys[_RUN_OPTIONS[name]] = value
        elif name != "showProgressBar":
            config.lose("evaluateOptions", name, value, "it has no counterpart")
    return keys


def _judge(config: Config, given: object) -> Json:
    if not (given and (judge := read_provider(config, given, "defaultTest's provider"))):
        return {}
    return {"judge" + f"_{k}" * (k != "model"): value for k, value in judge.settings.items()}


def _variants(
    config: Config, prompts: Mapping[str, str], providers: Sequence[Provider]
) -> dict[str, Json]:
    """Each prompt with each provider. `run` takes the first, and the others inherit from it."""
    # A variant cannot unset a server or a key, so a provider that sets neither goes first.
    inherited = {"base_url", "api_key_env"}
    providers = sorted(providers, key=lambda p: len(inherited & p.settings.keys()))
    providers = providers or [Provider("", {})]
    first, variants = providers[0].settings, dict[str, Json]()
    for provider, (path, label) in product(providers, prompts.items() or [("", "")]):
        keys = ({"prompt": path} if path else {}) | provider.settings
        if inherited & first.keys() - keys.keys():
            why = "it would get another provider's server or key; give it a suite of its own"
            config.lose("providers", "id", keys["model"], why)
            continue
        if unwanted := sorted(_sent(first) - _sent(keys)):
            keys["param"] = [*keys["param"], *(f"{name}=null" for name in unwanted)]
        name = _slug(label) * (len(prompts) > 1), _slug(provider.label) * (len(providers) > 1)
        stem = "-".join(filter(None, name)) or "variant"
        variants[f"{stem}-{len(variants) + 1}" if stem in variants else stem] = keys
    return variants


def _sent(keys: Json) -> set[str]:
    """The optional fields that these settings put in a request."""
    named = {line.partition("=")[0] for line in keys.get("param", ())}
    return named | (keys.keys() & {"temperature"})


def _toml(keys: Json, variants: Mapping[str, Json]) -> str:
    first = next(iter(variants.values()))

    def lines(table: Json) -> str:
        if problems := [
            f"{name}: {as_cell(value)} must be {wanted}. Correct it in the promptfoo config."
            for name, value in table.items()
            if (wanted := settings.OPTIONS[name].problem(value))
        ]:
            raise InputError(*problems)
        written = {k: v for k, v in table.items() if v != []}
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in written.items())

    tables = [f"\n[variants.{name}]\n{lines(table)}" for name, table in variants.items()]
    return storable(lines(first | keys) + "".join(tables if len(tables) > 1 else []))
