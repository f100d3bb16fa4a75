"""The rules that a suite has added to its regress.py. They can block a change, and excuse none."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType

from evalsheet import environment, git
from evalsheet.checks.loading import execute
from evalsheet.errors import InputError, NoVerdict
from evalsheet.files import read_text, shown
from evalsheet.gate.decision import Decision
from evalsheet.gate.last_run import LastRun
from evalsheet.gate.steps import Gate
from evalsheet.starter import STARTER, edited_scripts_run
from evalsheet.suite.scripts import is_edited

SCRIPT = "regress.py"


def _edited_scripts(last: LastRun) -> Iterator[tuple[str, str]]:
    """The place and source of each. REF's counts too, so that a branch cannot take a rule out."""
    path, ref = last.folder / SCRIPT, last.reference
    sources = {read_text(path): shown(path)} if path.is_file() else {}
    if ref and (theirs := git.read_at(last.folder, ref.commit, f"{ref.place}/{SCRIPT}")):
        sources.setdefault(theirs, f"{SCRIPT} at {ref.name}")
    return ((place, text) for text, place in sources.items() if is_edited(SCRIPT, text.encode()))


def _main_block(source: str) -> list[str]:
    with suppress(SyntaxError, ValueError):
        tests = (node for node in ast.parse(source).body if isinstance(node, ast.If))
        return [ast.dump(node) for node in tests if "__main__" in ast.unparse(node.test)]
    return []


def _decision_of(place: str, source: str, last: LastRun, gate: Gate) -> Decision:
    if _main_block(source) != _main_block(read_text(STARTER / SCRIPT)):
        raise InputError(
            f"{place} was edited, and only `python {SCRIPT}` would run all of it. Keep its last "
            "lines as `evalsheet init` writes them, and put your rules in its function regress()."
        )
    path, module = last.folder / SCRIPT, ModuleType("evalsheet_suite_rules")
    module.__file__, sys.modules[module.__name__] = str(path), module
    edited_scripts_run.add(path)
    try:
        with environment.imports_from(last.folder):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            if isinstance(found := module.regress(gate), Decision):
                return found
    except (InputError, NoVerdict):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{place}{''.join(lines[-1:])} raised {error!r}. Correct it.") from None
    raise InputError(f"{place}: regress() must return the Decision that decide() gave it.")


def with_own_rules(found: Decision, last: LastRun, gate: Gate) -> Decision:
    """Adds each block and note of the suite's own script that `found` lacks."""
    for place, source in _edited_scripts(last):
        own = _decision_of(place, source, last, gate)
        added = [str(block) for block in own.blocks if block not in found.blocks]
        found.blocks += added
        found.bars += added
        found.notes += [str(note) for note in own.notes if note not in found.notes]
    return found


def packaged_gate(last: LastRun) -> Callable[[Gate], Decision]:
    """The starter's regress.py, and then the suite's own rules."""
    steps = execute(STARTER / SCRIPT).regress
    return lambda gate: with_own_rules(steps(gate), last, gate)
