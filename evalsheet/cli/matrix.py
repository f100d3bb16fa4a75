"""Run each prompt with each model, and rank them by score, cost and speed.

The tracked results are left alone. With no --prompt, --model or --variant, it runs every
[variants.NAME] of evalsheet.toml.
"""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.reports.terminal import estimate_line
from evalsheet.tools.matrix.running import Matrix

_AXES = {
    "--prompt": ("prompts", "PATH", "a prompt to try (repeatable)"),
    "--model": ("models", "SPEC", "a model to try (repeatable)"),
    "--variant": ("variant_names", "NAME", "a [variants.NAME] of evalsheet.toml (repeatable)"),
}
_OWN_FLAGS = {
    "What to run": ("only", "limit", "repeat", "all_checks"),
    "Speed and spend": ("dry_run",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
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


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    axes = arguments.prompts, arguments.models, arguments.variant_names
    matrix = Matrix(arguments.suite.resolve(), flags.given(arguments), arguments.matrix_out, *axes)
    if matrix.settings.dry_run:
        with terminal.users_output_aside():
            counted = matrix.estimate()
        terminal.answer(arguments.json, counted, estimate_line(counted))
        return exits.OK
    with terminal.users_output_aside():
        ranking = matrix.run(terminal.progress)
    terminal.answer(arguments.json, ranking.as_json(), ranking.lines())
    errors = "\n".join(ranking.errors())
    if errors and arguments.json:
        terminal.complain(errors)
    return exits.NO_VERDICT if errors else exits.OK
