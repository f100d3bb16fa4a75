"""How far the results are under the best baseline in git's history.

Losses that were each accepted with a reason add up, and no single verdict shows that.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalsheet import git
from evalsheet.errors import InputError
from evalsheet.gate.decision import Decision
from evalsheet.gate.pairing import Pairing
from evalsheet.snapshots import score_of
from evalsheet.store.baseline import FILE, parse_baseline
from evalsheet.store.revision import Revision
from evalsheet.types import Json

_MOST_COMMITS, _MOST_CHARACTERS = 100, 10_000_000  # newest first, so that the gate stays quick


def best_baseline(folder: Path, found: Decision, tip: str) -> Json | None:
    """None if none is better. Only the tests in both count, so a hard new case is no loss."""
    options = ("--first-parent", "--no-show-signature", f"--max-count={_MOST_COMMITS}")
    try:
        log = git.git(folder, "log", *options, "--format=%H %cs", tip, "--", FILE) or ""
    except InputError:  # there is no git
        return None
    flaky = {name: found.baseline.entries[name] for name in found.flaky}
    now, room = replace(found.results, entries={**found.results.entries, **flaky}), _MOST_CHARACTERS
    best: Json | None = None
    for commit, date in map(str.split, log.splitlines()):
        with suppress(InputError):
            text = Revision(folder, commit).text(FILE) or ""
            if (room := room - len(text)) < 0:
                break
            pairing = Pairing(parse_baseline(text), now)
            shared = pairing.entries(pairing.paired)
            old, new = (score_of(pair[side] for pair in shared) or 0 for side in (0, 1))
            if (gap := round(old - new, 4)) > (best["points_lower"] if best else 0):
                best = {"commit": commit, "date": date, "cases": len(shared)}
                best |= {"score": round(old, 4), "score_now": round(new, 4), "points_lower": gap}
    return best
