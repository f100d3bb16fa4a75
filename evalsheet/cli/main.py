"""The `evalsheet` command."""

import argparse
import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from evalsheet.cli.exits import conclude
from evalsheet.core.starter import edited_scripts_run

# Each name is a module here. `import` is a keyword, so its module is `import_`.
_GROUPS = {
    "Every day": {
        "init": "start a suite in a folder",
        "run": "run the cases and write the results",
        "regress": "compare the results with the baseline: GO or BLOCK",
        "show": "print one case in full: prompt, reply, checks",
        "report": "write the last run as one HTML page",
    },
    "Comparing": {
        "matrix": "rank prompts and models by score, cost and speed",
        "compare": "list what changed between two runs or commits",
        "history": "chart the score at each commit",
    },
    "Writing better tests": {
        "check": "validate the suite, with no calls",
        "import": "convert a log, a data set or promptfoo's files",
        "review": "write the replies to mark to review.csv, or apply the marks",
        "audit": "find checks that a wrong reply would pass",
        "calibrate": "measure the judge against people's labels",
    },
    "Working in a team": {
        "ci": "run, regress and report in one step, for a CI job",
        "resolve": "settle a git conflict in the suite's files, by id",
    },
}
COMMANDS = [name for group in _GROUPS.values() for name in group]


def _overview() -> str:
    """The commands under their headings, which argparse cannot list by itself."""
    lines = ["Test a prompt the way you test code."]
    for title, group in _GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<11}{summary}" for name, summary in group.items())]
    return "\n".join(lines)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        from importlib.metadata import version

        print(f"evalsheet {version('evalsheet')}")
        parser.exit()


def main() -> NoReturn:
    """Parses the command line, runs the command, and exits with its code."""
    completing = "_ARGCOMPLETE" in os.environ
    parser = argparse.ArgumentParser(
        "evalsheet",
        description=_overview(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Exit codes: 0 fine, 1 blocked, 2 bad input, 3 no verdict, 130 interrupted.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(
        metavar="COMMAND", required=True, help="`evalsheet COMMAND --help` lists its flags"
    )
    chosen = [name for name in sys.argv[1:2] if name in COMMANDS]
    for name in chosen or COMMANDS:
        command = commands.add_parser(name, allow_abbrev=False)
        if chosen or completing:  # only the chosen command pays for its imports
            module = import_module(f"evalsheet.cli.{'import_' if name == 'import' else name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    if completing:
        import argcomplete

        argcomplete.autocomplete(parser)
    arguments = parser.parse_args(sys.argv[1:] or ["--help"])
    try:
        conclude(arguments.execute, arguments)
    finally:
        # Freeing an SDK's objects at exit takes up to a second. But a user's script may hold
        # an object that must be freed, such as a temporary file.
        if not edited_scripts_run:
            gc.freeze()
