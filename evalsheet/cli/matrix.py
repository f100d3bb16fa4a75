"""Run each prompt with each model, and rank them by score, cost and speed.

The tracked results are left alone. With no --prompt, --model or --variant, it runs every
[variants.NAME] of evalsheet.toml.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.core.files import shown, state_folder
from evalsheet.core.records import Run
from evalsheet.models.spend import added_up
from evalsheet.reports.figures import spend_line
from evalsheet.reports.html import Origin
from evalsheet.reports.terminal import error_lines, estimate_line
from evalsheet.runs.estimate import estimate
from evalsheet.runs.inputs import DEFAULT_PROMPT
from evalsheet.runs.setup import Setup
from evalsheet.settings import merge, read_keys
from evalsheet.store.outputs import in_results
from evalsheet.tools.matrix.page import matrix_page
from evalsheet.tools.matrix.ranking import Entrant, conclusions, entrant_json, ranked, table_lines
from evalsheet.tools.matrix.running import all_validated, combinations_of, run_all

_PAGE = "matrix.html"
_AXES = {
    "--prompt": ("prompts", "PATH", "a prompt to try (repeatable)"),
    "--model": ("models", "SPEC", "a model to try (repeatable)"),
    "--variant": ("variant_names", "NAME", "a [variants.NAME] of evalsheet.toml (repeatable)"),
}
_OWN_FLAGS = {"What to run": ("only", "repeat", "all_checks"), "Speed and spend": ("dry_run",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --prompt A --prompt B --model X --model Y [options]"
    flags.add_common(parser)
    axes = parser.add_argument_group("What to compare")
    for name, (dest, metavar, text) in _AXES.items():
        axes.add_argument(name, dest=dest, metavar=metavar, help=text, action="append", default=[])
    axes.add_argument(
        "--out",
        dest="matrix_out",
        default=".evalsheet/matrix",
        metavar="DIR",
        help="the folder of the page and of each run (default: .evalsheet/matrix)",
    )
    groups = (flags.SUITE, flags.MODEL, flags.JUDGE, flags.EMBEDDER, flags.CALLS, _OWN_FLAGS)
    shared = (
        {title: [name for name in names if f"--{name}" not in _AXES] for title, names in g.items()}
        for g in groups
    )
    flags.add_settings(parser, *shared)


def _entrant(name: str, setup: Setup, run: Run) -> Entrant:
    inputs = setup.plan.inputs
    prompt, out = inputs.settings.prompt or DEFAULT_PROMPT, shown(inputs.folder / setup.out)
    return Entrant(name, prompt, setup.plan.endpoint.name, out, run)


def _say(entrants: Sequence[Entrant], page: Path, as_json: bool) -> None:
    spend = added_up([each.run.spend for each in entrants])
    if as_json:
        runs, notes = [*map(entrant_json, entrants)], [*conclusions(entrants)]
        terminal.say_json({"runs": runs, "notes": notes, "page": shown(page), **spend})
    errors = [
        line
        for each in entrants
        if each.run.summary["errors"]
        for line in (f"{each.name}:", *error_lines(each.run.results), "")
    ]
    if as_json and errors:
        terminal.complain("\n".join(errors))
    elif not as_json:
        closing = [f"This run: {spend_line(spend)}.", f"Wrote {shown(page)}."]
        terminal.say([*errors, *table_lines(entrants), *conclusions(entrants), *closing])


def execute(arguments: argparse.Namespace) -> int:
    folder, given, out = arguments.suite.resolve(), flags.given(arguments), arguments.matrix_out
    keys = read_keys(folder)
    suite, page = merge(keys, given), in_results(folder / out, _PAGE, "page")
    axes = arguments.prompts, arguments.models, arguments.variant_names
    combinations = combinations_of(keys, given, *axes)
    with terminal.users_output_aside(), all_validated(folder, suite, combinations, out) as setups:
        if suite.dry_run:
            counted = added_up([estimate(setup.plan, setup.calls) for setup in setups])
        else:
            state_folder(folder)
            page.require_free()
            page.discard()  # an earlier ranking must not pass for this one's
            with terminal.progress(sum(len(setup.plan.jobs()) for setup in setups)) as advance:
                for setup in setups:
                    setup.on_scored = advance
                runs = run_all(folder, setups)
    if suite.dry_run:
        counted["dry_run"] = True
        terminal.say_json(counted) if arguments.json else terminal.say(estimate_line(counted))
        return exits.OK
    entrants = ranked([*map(_entrant, (each.name for each in combinations), setups, runs)])
    page.write(matrix_page(Origin(folder), entrants))
    _say(entrants, page.path, arguments.json)
    return exits.NO_VERDICT if any(run.summary["errors"] for run in runs) else exits.OK
