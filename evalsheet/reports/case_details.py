"""What `show` prints: all that is known about one case."""

from collections.abc import Iterator

from evalsheet.reports.figures import dollars
from evalsheet.types import Json

_MARKS = {"pass": "pass ", "fail": "FAIL ", "error": "ERROR", "skip": "not run,"}


def _block(title: str, text: str) -> Iterator[str]:
    yield from ("", f"--- {title}", text)


def _call_facts(reply: Json) -> str:
    if not reply["seconds"]:
        return ""
    tokens = "{} tokens in, {} out, ".format(*reply["tokens"]) if reply["tokens"] else ""
    paid = "from the cache" if reply["cached"] else dollars(reply["cost"])
    return f" ({tokens}{reply['seconds']:.2f} s, {paid})"


def _attempt(attempt: Json, run: str) -> Iterator[str]:
    if reply := attempt["reply"]:
        yield from _block(f"Raw reply{run}{_call_facts(reply)}", reply["raw"])
    yield from ("", f"--- Checks{run}")
    for check in attempt["checks"]:
        field = f" on {check['field']}" if check["field"] else ""
        yield f"{_MARKS[check['status']]} {check['kind']}{field}: {check['expected']}"
        if check["reason"]:
            yield f"      {check['reason']}"
    for judging in attempt["judge"]:
        for reply in judging["replies"]:
            yield from _block(f"The judge's raw reply{run}{_call_facts(reply)}", reply["raw"])


def case_lines(case: Json) -> Iterator[str]:
    attempts = case["attempts"]
    runs = f", {case['passes']} of {case['runs']} runs" if case["runs"] > 1 else ""
    yield f"{case['id']}: {case['status']}{runs}   (from {case['source']})"
    if not attempts:
        yield f"Skipped: {case['reason']}"
    for number, attempt in enumerate(attempts, 1):
        if number == 1 and attempt["system"]:
            yield from _block("System prompt", attempt["system"])
        if number == 1:
            yield from _block("Prompt", attempt["prompt"])
        yield from _attempt(attempt, f", run {number}" if len(attempts) > 1 else "")
    if before := case["baseline"]:
        yield from _block(f"The baseline's answer ({before['status']})", before["answer"])
