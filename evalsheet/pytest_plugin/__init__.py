"""`pytest --evalsheet DIR`. Pytest loads this file in every project, so it imports nothing more."""

from __future__ import annotations  # a pytest before version 7 lacks these types

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declares --evalsheet and --evalsheet-against."""
    group = parser.getgroup("evalsheet")
    group.addoption(
        "--evalsheet",
        action="append",
        metavar="DIR",
        help="run and gate the suite in DIR: one test a case, and one for the gate (repeatable)",
    )
    group.addoption(
        "--evalsheet-against",
        metavar="REF",
        help="take the baseline and the gate's rules from a git commit",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Loads the rest of the plug-in, if a suite is named."""
    if config.getoption("evalsheet"):
        from evalsheet.pytest_plugin.session import Suites

        config.pluginmanager.register(Suites(config), "evalsheet-suites")
    elif config.getoption("evalsheet_against"):
        warning = pytest.PytestConfigWarning("--evalsheet-against needs --evalsheet DIR.")
        config.issue_config_time_warning(warning, stacklevel=2)
