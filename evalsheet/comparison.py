"""What changed between two runs, and which of two answers a judge prefers."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from evalsheet import git
from evalsheet.calibration.asking import Asker, reason, winner
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.records import changed_grading
from evalsheet.results import RESULTS, read_run, read_run_at
from evalsheet.stats import Counts, drop_p_value, paired_difference, sign_test
from evalsheet.text import listed
from evalsheet.types import Json, Run

if TYPE_CHECKING:
    import pandas

log = logging.getLogger("evalsheet")
_GRADED = ["pass", "fail"]


def read_side(folder: Path, out: str, name: str) -> Run:
    """A results folder, or a suite's folder, or else a commit of the suite in `folder`."""
    places = [folder / name, Path(name)]
    for place in (*places, *(place / out for place in places)):
        if (place / RESULTS).is_file():
            return read_run(place)
    try:
        commit = git.resolve_commit(folder, name)
    except InputError as error:
        raise InputError(
            f"{name} is not a folder with a {RESULTS}, nor a commit. {error}"
        ) from None
    if run := read_run_at(folder, out, commit):
        return run
    raise InputError(f"{name} has no {out}/{RESULTS}. Choose a commit that holds the results.")


def _of_side(name: str, run: Run) -> Json:
    summary = run.summary
    return {"name": name} | {k: summary.get(k) for k in ("model", "score", "passed", "total")}


class Comparison:
    """Only cases that both runs graded, on the same input, are paired."""

    def __init__(self, a: Run, b: Run, names: tuple[str, str]) -> None:
        self._a, self._b, self._names = a, b, names
        before, after = (run.to_dataframe().query("status != 'skip'") for run in (a, b))
        both = after.merge(before, on="id", suffixes=("_b", "_a"))
        graded = both.status_a.isin(_GRADED) & both.status_b.isin(_GRADED)
        edited = both.input_a != both.input_b
        self._paired = both[graded & ~edited]
        self._left_out = {
            "removed": before.id[~before.id.isin(after.id)].tolist(),
            "new": after.id[~after.id.isin(before.id)].tolist(),
            "edited": both.id[edited].tolist(),
            "ungraded": both.id[~graded & ~edited].tolist(),
        }
        if self._paired.empty:
            raise InputError(
                f"{names[0]} and {names[1]} have no case in common that both graded on the same "
                "input, so there is nothing to compare. Name two runs of one sheet."
            )

    @property
    def differing(self) -> "pandas.DataFrame":
        return self._paired[self._paired.actual_a != self._paired.actual_b]

    def _categories(self) -> Json:
        rows = self._paired[self._paired.category_b != ""]
        tallies = rows.assign(n=1, a=rows.status_a == "pass", b=rows.status_b == "pass")
        sums = tallies.groupby("category_b")[["n", "a", "b"]].sum()
        return {name: {k: int(v) for k, v in row.items()} for name, row in sums.iterrows()}  # type: ignore[misc]

    def _cautions(self) -> Iterator[str]:
        a, b = (run.summary["fingerprints"] for run in (self._a, self._b))
        if parts := changed_grading(a.get("grading", {}), b.get("grading", {})):
            yield f"The runs were graded differently ({listed(parts)}), which may move results too."
        rows = self._paired
        regraded = (rows.actual_a == rows.actual_b) & (rows.status_a != rows.status_b)
        if names := rows.id[regraded & (rows.runs_a == 1) & (rows.runs_b == 1)].tolist():
            yield f"The answer is the same in {listed(names)}: its check or its judge changed."

    def figures(self) -> Json:
        rows, a, b = self._paired, self._a.summary, self._b.summary
        counts = rows[["passes_a", "runs_a", "passes_b", "runs_b"]].to_numpy().tolist()
        pairs = [(Counts(*four[:2]), Counts(*four[2:])) for four in counts]
        mean, low, high = paired_difference(pairs)
        moved = rows.status_a != rows.status_b
        shown = rows[moved | (rows.actual_a != rows.actual_b)].set_index("id")
        texts = shown[["input_b", "actual_a", "actual_b", "reason_b"]]
        return {
            "a": _of_side(self._names[0], self._a),
            "b": _of_side(self._names[1], self._b),
            "paired": len(rows),
            "broke": rows.id[moved & (rows.status_b == "fail")].tolist(),
            "fixed": rows.id[moved & (rows.status_b == "pass")].tolist(),
            "changed": rows.id[~moved & (rows.actual_a != rows.actual_b)].tolist(),
            **self._left_out,
            "difference": mean,
            "interval": [low, high],
            "p_value": drop_p_value(pairs),
            "p_value_gain": drop_p_value((after, before) for before, after in pairs),
            "categories": self._categories(),
            "metrics": {"a": a["metrics"], "b": b["metrics"]},
            "cautions": list(self._cautions()),
            "cases": texts.set_axis(["input", "a", "b", "reason"], axis=1).to_dict("index"),
        }

    def preferences(self, asker: Asker) -> Json:
        """Wins and losses are B's. Either counts only if both orders agree."""
        if asker.name in (self._a.summary.get("model"), self._b.summary.get("model")):
            log.warning(f"{asker.name} judges its own answers, which models favour. See --judge.")
        rows = self.differing
        choices = asker.in_both_orders(
            list(zip(rows.input_b, rows.actual_a, rows.actual_b, strict=True))
        )
        ids: dict[str, list[str]] = {"wins": [], "losses": [], "ties": [], "errors": []}
        reasons, inconsistent = {}, 0
        for name, (straight, swapped) in zip(rows.id, choices, strict=True):
            failures = [c for c in (straight, swapped) if isinstance(c, NoVerdict)]
            verdict = winner(straight) + winner(swapped)
            outcome = "errors" if failures else {"BB": "wins", "AA": "losses"}.get(verdict, "ties")
            ids[outcome].append(name)
            reasons[name] = reason(failures[0] if failures else straight)
            inconsistent += not failures and winner(straight) != winner(swapped)
        wins, losses = len(ids["wins"]), len(ids["losses"])
        return {
            "judge": asker.name,
            **{outcome: len(names) for outcome, names in ids.items()},
            "inconsistent": inconsistent,
            "p_value": min(1.0, 2 * sign_test(min(wins, losses), wins + losses)),
            "ids": ids,
            "reasons": reasons,
        }
