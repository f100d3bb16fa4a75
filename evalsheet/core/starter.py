"""Where the starter suite is: inside the installed package, or at the root of a clone."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_PACKAGED = _PACKAGE / "_starter"
STARTER = (_PACKAGED if _PACKAGED.is_dir() else _PACKAGE.parent).resolve()

# The wheel's force-include table in pyproject.toml lists the same files.
FILES = (
    "tests.csv",
    "prompts/v1.txt",
    "prompts/v2.txt",
    "runner.py",
    "assertions.py",
    "regress.py",
    "recorded.jsonl",
    "baseline.json",
    "results/results.csv",
    "results/checks.csv",
    "results/summary.json",
    "evalsheet.toml",
    ".env.template",
    ".gitattributes",
)

edited_scripts_run: set[Path] = set()  # by this process: those that differ from the starter's
