"""The rules that a suite has added to its regress.py. They can block a change, and excuse none."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from evalsheet.checks.loading import execute
from evalsheet.core.files import read_text, shown
from evalsheet.core.starter import STARTER, edited_scripts_run
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.decision import Decision
from evalsheet.gate.last_run import LastRun
from evalsheet.gate.steps import Gate
from evalsheet.runs.suite import is_edited
from evalsheet.usercode import environment

SCRIPT = "regress.py"
_MODULE = "evalsheet_suite_rules"


def has_own_rules(folder: Path) -> bool:
    """Whether the suite's regress.py was edited."""
    return (folder / SCRIPT).is_file() and is_edited(SCRIPT, (folder / SCRIPT).read_bytes())


def _main_block(source: str) -> list[str]:
    tests = (node for node in ast.parse(source).body if isinstance(node, ast.If))
    return [ast.dump(node) for node in tests if "__main__" in ast.unparse(node.test)]


def _decision_of(folder: Path, place: str, last: LastRun, gate: Gate) -> Decision:
    """`folder` has the script, and the modules that it imports."""
    source, path = read_text(folder / SCRIPT), last.folder / SCRIPT
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    edited_scripts_run.add(path)
    try:
        if _main_block(source) != _main_block(read_text(STARTER / SCRIPT)):
            raise InputError(
                f"{place} was edited, and only `python {SCRIPT}` would run all of it. Keep its "
                "last lines as `evalsheet init` writes them, and put your rules in regress()."
            )
        with environment.imports_from(folder):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            if isinstance(found := module.regress(gate), Decision):
                return found
    except (InputError, NoVerdict):
        raise
    except SyntaxError as error:
        raise InputError(f"{place} cannot be run: {error}. Correct it.") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{place}{''.join(lines[-1:])} raised {error!r}. Correct it.") from None
    raise InputError(f"{place}: regress() must return the Decision that decide() gave it.")


def _own_decisions(last: LastRun, gate: Gate) -> Iterator[Decision]:
    """REF's script counts too, with REF's modules, so that a branch cannot take a rule out."""
    if has_own_rules(last.folder):
        yield _decision_of(last.folder, shown(last.folder / SCRIPT), last, gate)
    if ref := last.reference:
        theirs = ref.text(SCRIPT)
        if theirs and is_edited(SCRIPT, theirs.encode()):
            with ref.checked_out() as (folder, _):
                yield _decision_of(folder, f"{SCRIPT} at {ref.name}", last, gate)


def with_own_rules(found: Decision, last: LastRun, gate: Gate) -> Decision:
    """Adds each block and note of the suite's own script that `found` lacks."""
    for own in _own_decisions(last, gate):
        added = [str(block) for block in own.blocks if block not in found.blocks]
        found.blocks += added
        found.bars += added
        found.notes += [str(note) for note in own.notes if note not in found.notes]
    return found


def packaged_gate(last: LastRun) -> Callable[[Gate], Decision]:
    """The starter's regress.py, and then the suite's own rules."""
    steps = execute(STARTER / SCRIPT).regress
    return lambda gate: with_own_rules(steps(gate), last, gate)
