"""A tiny search service."""

from pathlib import Path

from pages import PAGES


def answer(prompt, city):
    """Finds the pages whose names are in the question."""
    found = [name for name in PAGES if name in prompt]
    sign_off = Path(__file__).with_name("sign-off.txt").read_text().strip()
    return {"text": f"{PAGES[found[0]]} in {city}. {sign_off}", "retrieved": found}
