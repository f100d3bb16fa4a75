"""The two jobs of `calibrate`: writing a sample to label, and measuring the judge against it."""

import logging
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalsheet.checks.judge import has_a_choice, has_a_score
from evalsheet.core import hints
from evalsheet.core.files import shown, write_bytes
from evalsheet.core.records import Json
from evalsheet.core.text import count
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls
from evalsheet.store import calibrations
from evalsheet.store.results import read_run
from evalsheet.store.reviews import agreement_among, read_reviews
from evalsheet.tools.calibrate.asking import Asker, Progress, Report, judge_settings
from evalsheet.tools.calibrate.judged import Judged
from evalsheet.tools.calibrate.labels import FILE, LabelSheet, read_labels
from evalsheet.tools.calibrate.lines import calibration_lines, judge_spend_line
from evalsheet.tools.calibrate.measure import measure

log = logging.getLogger("evalsheet")


def sample(folder: Path, flags: Mapping[str, object], size: int, path: Path | None) -> Report:
    """Adds `size` of the last run's judged replies to a sheet, for people to label."""
    path = _located(folder, path) if path else folder / FILE
    settings = judge_settings(folder, flags)
    judged = Judged(folder, settings.out, read_run(folder / settings.out))
    if not judged.sizes:
        raise InputError("The last run put no case to the judge, so there is nothing to label.")
    if not judged.replies:
        raise InputError(
            "These results were made in another checkout, which kept what the judge saw. "
            f"Run `{hints.command('run')}` here first."
        )
    sheet = LabelSheet(path, settings.results_separator)
    if not (chosen := judged.sample(size, sheet.keys)):
        said = f"{shown(path)} has every reply that the judge graded already."
        return Report({"path": shown(path), "n": 0}, [said])
    for reply in chosen:
        sheet.put(reply.id, reply.question)
    verb = "Added" if path.exists() else "Wrote"
    write_bytes(path, sheet.content())
    calibrations.save_draw(folder, judged.draw_of(sheet.keys))
    short = " (all that were left)" if len(chosen) < size else ""
    lines = [
        f"{verb} {count(len(chosen), 'row')}{short} to {shown(path)}, without the judge's scores.",
        "Fill the human column with 1 to 5, or pass and fail. Then run: "
        + hints.command("calibrate", shlex.quote(shown(path))),
    ]
    return Report({"path": shown(path), "n": len(chosen)}, lines)


def _located(folder: Path, path: Path) -> Path:
    """A sheet of that name in the suite's folder comes before one in the current folder."""
    return folder / path if (folder / path).exists() else path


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
    labels = read_labels(folder, _located(folder, path), settings.encoding)
    calibrations.read_calibrations(folder)  # a damaged file is found before anything is paid for
    pairs = labels.kind == "pairwise"
    judged = reviewers = None
    if not pairs:
        reviewers = agreement_among([mark for mark in read_reviews(folder) if mark.judged])
        with suppress(InputError):  # the labels need no suite
            judged = Judged(folder, settings.out, read_run(folder / settings.out))
    with Calls(folder, settings) as calls:
        asker = Asker(calls, has_a_choice if pairs else has_a_score)
        with progress(len(labels.rows) * (1 + pairs)) as asker.on_answer:
            found = measure(labels, asker, label_threshold, judged)
    if reviewers:
        found["reviewers"] = reviewers
    rate = judged.rate_in(found) if judged else None
    is_its_rate = judged and judged.run.summary["judge"] == asker.name
    kept = _keep(folder, found, asker, rate if is_its_rate else None)
    spend, short = asker.spend(), False
    lines = [*calibration_lines(found, rate, labels.name), judge_spend_line(spend), kept]
    if min_kappa is not None:
        short = found["kappa"] is None or found["kappa"] < min_kappa
        lines.append(f"{'FAIL: kappa does not reach' if short else 'Kappa reaches'} {min_kappa:g}.")
    return Report(found | spend, lines, fails=short and not found["errors"])


def _keep(folder: Path, found: Json, asker: Asker, rate: calibrations.Rate | None) -> str:
    """Stores the figures unless a call failed, and gives a line that says which."""
    if asker.unreached:
        return "Not kept for reports, because some calls failed. Run it again to finish."
    try:
        if not calibrations.save_calibration(folder, found, rate):
            return f"Not kept for reports: {calibrations.FILE} has figures of the whole suite."
    except NoVerdict as error:  # the figures are paid for, so they are still shown
        log.warning(str(error))
        return "Not kept for reports."
    return f"Kept in {shown(folder / calibrations.FILE)}, which reports quote."
