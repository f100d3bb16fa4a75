"""report.html, which must not outlive the verdict that it shows."""

from contextlib import suppress
from pathlib import Path

from evalsheet.store.outputs import Output, in_results

PAGE = "report.html"


def page_in(out: Path) -> Output:
    return in_results(out, PAGE, "page")


def discard_go_page(out: Path) -> None:
    """For a gate that did not say GO. Any other page may be this verdict's own, and stays."""
    with suppress(OSError):
        with (out / PAGE).open("rb") as file:
            says_go = b"<title>GO " in file.read(2000)
        if says_go:
            page_in(out).discard()
