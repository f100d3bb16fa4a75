import os
import re
import shutil

import pytest
from harness import Folder, require
from loopback import Server

REPORT_ITSELF = re.compile(r"data:|blob:|file:.*/report\.html$")
NOT_PURE = {"tmp_path", "tmp_path_factory", "server", "browser"}  # fixtures
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a timeout or a server, which would leave a core idle."""
    return min(2 * os.cpu_count(), 8)


def pytest_collection_modifyitems(items):
    for item in items:
        if NOT_PURE.isdisjoint(item.fixturenames):
            item.add_marker("pure")


@pytest.fixture
def suite(tmp_path):
    """A folder with the prompt `{input}`. The test adds the sheet."""
    folder = Folder(tmp_path / "suite")
    folder.write("prompts/v1.txt", "{input}\n")
    return folder


@pytest.fixture
def starter(tmp_path):
    folder = Folder(tmp_path / "starter")
    folder("init")
    return folder


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # `make test-floors` does not install it

    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = require(next(filter(None, map(shutil.which, names)), None), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Writes the report and opens it. Any request or error in the page fails the test."""
    trouble, pages = [], []

    def open_report(suite, **options):
        suite("report")
        url = (suite / "results/report.html").as_uri()
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda made: REPORT_ITSELF.match(made.url) or trouble.append(made.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda failure: trouble.append(failure))
        page.goto(url)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not trouble
