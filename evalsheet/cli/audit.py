"""Grade plainly wrong replies against each case, and name the cases that accept one.

No model is called. With --judge, rubrics are tried too, at up to three judge calls each.
With --embedder, so is `similar`.
"""

import argparse

from evalsheet.checks.judge import has_a_score
from evalsheet.cli import exits, flags, terminal
from evalsheet.cli.calibrate import JUDGE_FLAGS
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import embedder_endpoint
from evalsheet.models.responder import Embedder
from evalsheet.tools.audit.auditing import Audit, audit_lines
from evalsheet.tools.calibrate.asking import Asker, judge_settings
from evalsheet.tools.calibrate.measure import judge_spend_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    groups = (flags.SUITE, {"Results": ("out",)}, *JUDGE_FLAGS, flags.EMBEDDER)
    flags.add_settings(parser, *groups, first=("judge", "budget"))


def _embedder(calls: Calls) -> Embedder:
    endpoint = embedder_endpoint(calls.folder, calls.settings)
    calls.require_access(endpoint, "embedder")
    calls.require_key(endpoint)
    return Embedder(calls.open(endpoint, "embedder"))


def execute(arguments: argparse.Namespace) -> int:
    folder, given, spend = arguments.suite.resolve(), flags.given(arguments), {}
    with terminal.users_output_aside(), Calls(folder, judge_settings(folder, given)) as calls:
        # Those in evalsheet.toml are for runs: an audit is free unless a flag asks.
        asker = Asker(calls, has_a_score) if "judge" in given else None
        audit = Audit(folder, given, _embedder(calls) if "embedder" in given else None)
        if asker:
            with terminal.progress(len(audit.for_judge)) as asker.on_answer:
                found, spend = audit.figures(asker), asker.spend()
        else:
            found = audit.figures(None)
            spend = calls.spend() | {"replayed": False} if "embedder" in calls.tallies else {}
    if arguments.json:
        terminal.say_json(found | spend)
    else:
        terminal.say([*audit_lines(found), *([judge_spend_line(spend)] if spend else [])])
    if found["weak"] and not audit.judge_failed:
        return exits.BLOCKED
    return exits.NO_VERDICT if found["errors"] else exits.OK
