"""Show one case of the last run: the exact prompt, the raw reply, each check, the baseline."""

import argparse
from dataclasses import asdict

from evalsheet.cli import exits, flags, terminal
from evalsheet.core.files import shown
from evalsheet.core.text import nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.settings import merge, read_keys
from evalsheet.store.baseline import read_baseline
from evalsheet.store.journal import PARTIAL, Journal, attempt_json
from evalsheet.store.results import read_run
from evalsheet.tools.show import attempts_by_case, case_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the case's id")
    flags.add_common(parser)
    flags.add_settings(parser, {"Results": ("out",)})


def execute(arguments: argparse.Namespace) -> int:
    folder, name = arguments.suite.resolve(), nfc(arguments.id.strip())
    keys = read_keys(folder)
    outs = [merge(keys, flags.given(arguments)).out]
    if (
        "out" not in arguments
        and Journal(folder, PARTIAL).written_at > Journal(folder, outs[0]).written_at
    ):
        outs.insert(0, PARTIAL)
    for out in outs:
        run = read_run(folder / out)
        results = {result.id: result for result in run.results}
        if name in results:
            break
    else:
        raise InputError(f"The last run has no case {quoted(name)}.{suggest(name, results)}")
    with terminal.users_output_aside():
        attempts = attempts_by_case(folder, keys, out, run, [name])[name]
    baseline = read_baseline(folder)
    before, source = baseline.entries.get(name) if baseline else None, shown(folder / out)
    if arguments.json:
        terminal.say_json(
            asdict(results[name])
            | {
                "source": source,
                "attempts": [attempt_json(attempt) for attempt in attempts],
                "baseline": before and {"status": before.status, "answer": before.answer},
            }
        )
    else:
        terminal.say(case_lines(results[name], attempts, before, source))
    return exits.OK
