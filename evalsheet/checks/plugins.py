"""Checks that installed packages offer through the entry-point group `evalsheet.checks`."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from evalsheet.checks.registry import REGISTERED_BY, Definition, collecting
from evalsheet.core.secrets import redact
from evalsheet.core.text import as_name, clip
from evalsheet.sheet.cases import BadCheck

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

log = logging.getLogger("evalsheet")
GROUP = "evalsheet.checks"


class PlugIn(NamedTuple):
    """One entry point, with the name and version of its package."""

    package: str
    point: "EntryPoint"

    def __str__(self) -> str:
        return f"{self.package} ({self.point.name} = {self.point.value})"


class PlugIns:
    """The plug-ins as one suite sees them. Nothing is scanned or imported until it is asked for."""

    def __init__(self, is_built_in: Callable[[str], bool]) -> None:
        self._is_built_in = is_built_in
        self._problems: dict[str, str] = {}  # so that a broken package is not run for each row

    @cached_property
    def offered(self) -> dict[str, list[PlugIn]]:
        """The installed plug-ins, by the name of their check. This imports none of them."""
        found: dict[str, list[PlugIn]] = {}
        for plug_in in sorted(_installed(), key=str):
            if self._is_built_in(name := as_name(plug_in.point.name)):
                log.warning(f"The plug-in {plug_in} is ignored, because {name} is built in.")
            else:
                found.setdefault(name, []).append(plug_in)
        return found

    def load(self, name: str) -> Definition:
        """Imports one of the checks on offer. Raises BadCheck if it is broken or offered twice."""
        plug_in, *others = self.offered[name]
        if others:
            raise BadCheck(
                "assertion_type",
                f"{name} is offered by {' and by '.join(map(str, self.offered[name]))}. "
                "Keep one installed, or import the one that you want in assertions.py.",
            )
        if name not in self._problems:
            try:
                return replace(_definition(name, plug_in.point), package=plug_in.package)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # SystemExit too
                self._problems[name] = f"{type(error).__name__}: {clip(redact(str(error)), 300)}"
        raise BadCheck(
            "assertion_type", f"the plug-in {plug_in} failed to load: {self._problems[name]}"
        )


def _installed() -> Iterator[PlugIn]:
    """Reads each package alone, because `entry_points()` fails if any has damaged metadata."""
    from importlib.metadata import distributions

    seen: set[str] = set()
    for package in distributions():
        try:
            points = package.entry_points.select(group=GROUP)
            # Of two copies of a package, Python imports the one that is first on the path.
            if points and (name := re.sub(r"[-_.]+", "-", package.name).lower()) not in seen:
                seen.add(name)
                yield from (PlugIn(f"{name} {package.version}", point) for point in points)
        except Exception as error:
            with suppress(Exception):  # even its name may be unreadable
                log.warning(f"The entry points of {package.name} cannot be read: {error!r}.")


def _definition(name: str, point: "EntryPoint") -> Definition:
    """The check of this name that the entry point's module or function was registered as."""
    with collecting():
        target = point.load()
    members = [*vars(target).values()] if isinstance(target, ModuleType) else [target]
    for module, checks in list(REGISTERED_BY.items()):
        if name in checks and (
            module is target or any(member is checks[name].function for member in members)
        ):
            return checks[name]
    raise LookupError(f'{point.value} has no @check("{name}")')
