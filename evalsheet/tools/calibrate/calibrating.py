"""The two jobs of `calibrate`: writing a sample to label, and measuring the judge against it."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path

from evalsheet.checks.judge import has_a_choice, has_a_score
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.records import Json
from evalsheet.core.text import count
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls
from evalsheet.store import calibrations
from evalsheet.tools.calibrate.asking import Asker, Progress, Report, judge_settings
from evalsheet.tools.calibrate.labels import FILE, read_labels, write_sample
from evalsheet.tools.calibrate.measure import calibration_lines, judge_spend_line, measure

log = logging.getLogger("evalsheet")


def sample(folder: Path, flags: Mapping[str, object], size: int, path: Path | None) -> Report:
    """Writes `size` of the last run's judged replies to a new sheet, for people to label."""
    path = path or folder / FILE
    written = write_sample(folder, judge_settings(folder, flags), size, path)
    short = " (all that the judge saw)" if written < size else ""
    lines = [
        f"Wrote {count(written, 'row')}{short} to {shown(path)}, without the judge's scores.",
        "Fill the human column with 1 to 5, or pass and fail. Then run: "
        + hints.command("calibrate", shlex.quote(shown(path))),
    ]
    return Report({"path": shown(path), "n": written}, lines)


def calibrate(
    folder: Path,
    flags: Mapping[str, object],
    path: Path,
    progress: Progress,
    *,
    label_threshold: int,
    min_kappa: float | None,
) -> Report:
    """Measures the judge against a sheet of labels, and stores the figures for reports to quote."""
    settings = judge_settings(folder, flags)
    if min_kappa is not None and not -1 <= min_kappa <= 1:
        raise InputError(f"--min-kappa: {min_kappa:g} must be from -1 to 1, such as 0.6.")
    labels = read_labels(folder / path if (folder / path).exists() else path, settings.encoding)
    calibrations.read_calibrations(folder)  # a damaged file is found before anything is paid for
    pairs = labels.kind == "pairwise"
    with Calls(folder, settings) as calls:
        asker = Asker(calls, has_a_choice if pairs else has_a_score)
        with progress(len(labels.rows) * (1 + pairs)) as asker.on_answer:
            found = measure(labels, asker, label_threshold)
    kept, spend, short = _keep(folder, found, asker), asker.spend(), False
    lines = [*calibration_lines(found), judge_spend_line(spend), kept]
    if min_kappa is not None:
        short = found["kappa"] is None or found["kappa"] < min_kappa
        lines.append(f"{'FAIL: kappa does not reach' if short else 'Kappa reaches'} {min_kappa:g}.")
    return Report(found | spend, lines, fails=short and not found["errors"])


def _keep(folder: Path, found: Json, asker: Asker) -> str:
    """Stores the figures unless a call failed, and gives a line that says which."""
    if asker.unreached:
        return "Not kept for reports, because some calls failed. Run it again to finish."
    try:
        calibrations.save_calibration(folder, found)
    except NoVerdict as error:  # the figures are paid for, so they are still shown
        log.warning(str(error))
        return "Not kept for reports."
    return f"Kept in {shown(folder / calibrations.FILE)}, which reports quote."
