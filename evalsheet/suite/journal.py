"""The untracked record of a run: whether it finished in this checkout, and each call in full."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalsheet.errors import NoVerdict
from evalsheet.files import state_folder, write_text
from evalsheet.suite.attempts import Attempt, Job
from evalsheet.text import digest, json_line
from evalsheet.types import Json, Reply, Request, Run

log = logging.getLogger("evalsheet")
FORMAT = 1
PARTIAL = ".evalsheet/partial"
_URL_FLAGS = ("model", "judge", "base_url", "judge_base_url")


def _reply(reply: Reply) -> Json:
    return {
        "raw": reply.raw or reply.text,
        "tokens": reply.usage and [reply.usage.input, reply.usage.output],
        "cost": reply.cost,
        "seconds": round(reply.seconds, 4),
        "cached": reply.cached,
    }


def _details(attempt: Attempt, request: Request) -> Json:
    return {
        "id": attempt.job.case.id,
        "repeat": attempt.job.repeat,
        "system": request.system,
        "prompt": request.prompt,
        "reply": attempt.reply and _reply(attempt.reply),
        "checks": [
            {
                "kind": o.check.kind,
                "expected": o.check.expected,
                "field": o.check.field,
                "status": o.status,
                "reason": o.reason,
            }
            for o in attempt.outcomes
        ],
        "judge": [
            {
                "prompt": j.request.prompt,
                "output": j.output,
                "rubric": j.rubric,
                "score": j.score,
                "reason": j.reason,
                "replies": [_reply(reply) for reply in j.replies],
            }
            for j in attempt.judgings
        ],
    }


class Journal:
    """Each results folder has its own."""

    def __init__(self, folder: Path, out: str) -> None:
        self._folder = folder
        target = (folder / out).resolve()
        inside = target.relative_to(folder) if target.is_relative_to(folder) else target
        name = f"{target.name}-{digest(inside.as_posix())[:8]}"
        self._marker = folder / ".evalsheet" / "runs" / f"{name}.json"
        self._calls = self._marker.with_name(f"{name}.jsonl")

    def _write(self, path: Path, text: str | Iterable[str]) -> None:
        state_folder(self._folder)
        try:
            write_text(path, text)
        except NoVerdict:
            log.warning("The .evalsheet folder cannot be written, so this run's details are lost.")
            with suppress(OSError):
                path.unlink()  # an earlier run's must not pass for this one's

    def start(self) -> None:
        self._write(self._marker, json_line({"format": FORMAT, "finished": False}))

    def finish(
        self,
        run: Run,
        flags: Mapping[str, object],
        attempts: Iterable[Attempt],
        request: Callable[[Job], Request],
    ) -> None:
        lines = (json_line(_details(attempt, request(attempt.job))) + "\n" for attempt in attempts)
        self._write(self._calls, lines)
        # A URL's query may hold a secret, so such a flag is recorded as lost.
        kept = {n: None if n in _URL_FLAGS and "?" in str(v) else v for n, v in flags.items()}
        marker = {"format": FORMAT, "finished": True, "summary": digest(run.summary), "flags": kept}
        self._write(self._marker, json.dumps(marker))

    def _read_marker(self) -> Json:
        with suppress(OSError, ValueError, AttributeError):
            marker: Json = json.loads(self._marker.read_text(encoding="utf-8"))
            if marker.get("format") == FORMAT:
                return marker
        return {}

    @property
    def unfinished(self) -> bool:
        return self._read_marker().get("finished") is False

    @property
    def written_at(self) -> float:
        return self._calls.stat().st_mtime if self._calls.exists() else 0.0

    def later_run(self) -> str:
        """The name of another results folder that a run has written since, if there is one."""
        if not (written_at := self.written_at):
            return ""
        later = [p for p in self._calls.parent.glob("*.jsonl") if p.stat().st_mtime > written_at]
        return min(later).name.rpartition("-")[0] if later else ""

    def flags_of(self, run: Run) -> Json | None:
        """The flags that made these results, or None if they were not made in this checkout."""
        marker = self._read_marker()
        return marker["flags"] if marker.get("summary") == digest(run.summary) else None

    def details_of(self, run: Run) -> Iterator[Json]:
        """One record an attempt, or none if these results were not made in this checkout."""
        if self.flags_of(run) is not None:
            with suppress(OSError, ValueError), self._calls.open(encoding="utf-8") as file:
                yield from map(json.loads, file)
