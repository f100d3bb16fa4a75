"""Test a prompt the way you test code: cases in a spreadsheet, results in git, a gate in CI.

These names are the public API. The modules behind them may change.

PYTEST_DONT_REWRITE: without this word, pytest warns if the package was imported before it started.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalsheet.api import regress, run
    from evalsheet.checks.grading import passes
    from evalsheet.checks.patterns import pattern
    from evalsheet.checks.registry import Context, Ungradable, check
    from evalsheet.cli.regress import regress_command
    from evalsheet.cli.run import run_command
    from evalsheet.core.records import (
        Attempt,
        Case,
        Check,
        Job,
        Message,
        Outcome,
        Reply,
        Result,
        Run,
        ToolCall,
        Verdict,
    )
    from evalsheet.errors import InputError, NoVerdict
    from evalsheet.gate.decide import decide
    from evalsheet.gate.decision import Decision
    from evalsheet.gate.steps import Gate
    from evalsheet.runs.suite import Suite

__all__ = [
    "Attempt",
    "Case",
    "Check",
    "Context",
    "Decision",
    "Gate",
    "InputError",
    "Job",
    "Message",
    "NoVerdict",
    "Outcome",
    "Reply",
    "Result",
    "Run",
    "Suite",
    "ToolCall",
    "Ungradable",
    "Verdict",
    "check",
    "decide",
    "passes",
    "pattern",
    "regress",
    "regress_command",
    "run",
    "run_command",
]
# The module of each name. The other names are records, in core.records.
_HOMES = {
    "api": ("regress", "run"),
    "checks.grading": ("passes",),
    "checks.patterns": ("pattern",),
    "checks.registry": ("Context", "Ungradable", "check"),
    "cli.regress": ("regress_command",),
    "cli.run": ("run_command",),
    "errors": ("InputError", "NoVerdict"),
    "gate.decide": ("decide",),
    "gate.decision": ("Decision",),
    "gate.steps": ("Gate",),
    "runs.suite": ("Suite",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Each name is imported on first use, so that a command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'evalsheet' has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names), "core.records")
    return getattr(import_module(f"evalsheet.{home}"), name)
