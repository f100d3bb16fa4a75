"""Turns settings into flags, so that each is defined once."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalsheet import settings
from evalsheet.settings import OPTIONS, Groups, Settings, flag

SUITE, MODEL = settings.OF_THE_SUITE, settings.OF_THE_MODEL
JUDGE, EMBEDDER = ({title: names} for title, names in settings.OF_THE_GRADERS.items())
CALLS = {"Speed and spend": settings.OF_CALLS}
# For a command that asks a judge and no model, and so may give it the model's server and key.
JUDGE_ALONE = (JUDGE, {"The judge": ("base_url", "api_key_env")}, CALLS)


def add_common(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    """Adds --suite and --json."""
    parser.add_argument(
        "--suite", type=Path, default=folder, metavar="DIR", help="the suite's folder"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def _number_or_text(typed: str) -> int | str:
    try:
        return int(typed)
    except ValueError:
        return typed


def add_settings(
    parser: argparse.ArgumentParser, *groups: Groups, first: Sequence[str] = ()
) -> None:
    """Adds a flag for each setting in these groups.

    `first` names the flags that --help lists on top, and not again in their own groups.

    A flag that is not given stays out of the arguments, so that evalsheet.toml can fill it. A table
    has no flag.
    """
    defaults = Settings()
    sections = {"Most often used": list(first)}
    for group in groups:
        for title, names in group.items():
            sections.setdefault(title, []).extend(
                name for name in names if name not in first and OPTIONS[name].kind is not dict
            )
    for title, names in sections.items():
        section = parser.add_argument_group(title)  # argparse does not print an empty one
        for name in names:
            option, default = OPTIONS[name], getattr(defaults, name)
            how: dict[str, Any] = {"metavar": option.metavar}
            if option.kind is bool:
                how = {
                    "action": argparse.BooleanOptionalAction
                    if option.has_negation
                    else "store_true"
                }
            elif option.kind is list:
                how["action"] = "append"
            else:
                kind = _number_or_text if option.word else option.kind
                how |= {"type": kind, "choices": option.choices or None}
            default = None if option.word or option.kind is bool else default  # the help says
            text = option.help.replace("%", "%%") + (f" (default: {default})" if default else "")
            section.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **how)


def given(arguments: argparse.Namespace) -> dict[str, object]:
    """The settings that were given as flags."""
    return {name: value for name, value in vars(arguments).items() if name in OPTIONS}
