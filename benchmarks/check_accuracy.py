"""How often `number`, `date` and `label` are right about the replies in tests/replies."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from evalsheet import passes
from evalsheet.usercode.environment import imports_from

ROOT = Path(__file__).resolve().parents[1]


class Sample(NamedTuple):
    """A reply, the value that it plainly gives if any, and values that it does not give."""

    kind: str
    reply: str
    right: str
    wrong: list[str]


def samples(path: Path) -> Iterator[Sample]:
    kind = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif kind:
            right, others, reply = (cell.strip() for cell in line.split("|", 2))
            right, wrong = "" if right == "-" else right, others.split()
            if kind == "number":
                found = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", reply)
                values = {Decimal(digits.replace(",", "")) for digits in found} or {Decimal(0)}
                wrong += [str(v) for v in sorted(values) if not right or v != Decimal(right)]
            yield Sample(kind, reply.replace("⏎", "\n"), right, wrong)


def mistakes(sample: Sample) -> Iterator[tuple[str, str]]:
    """Each false verdict on the reply: what kind it is, and the check that gave it."""
    kind, reply, right, wrong = sample
    if right and not passes(reply, right, kind, suite=ROOT):
        yield "false fail", f"{kind} {right}"
    if right and passes(reply, right, f"not_{kind}", suite=ROOT):
        yield "false pass", f"not_{kind} {right}"
    for value in wrong:
        if passes(reply, value, kind, suite=ROOT):
            yield "false pass", f"{kind} {value}"


def main() -> None:
    for path in sorted((ROOT / "tests/replies").glob("*.txt")):
        batch = list(samples(path))
        with imports_from(ROOT):
            found = [(*each, sample.reply) for sample in batch for each in mistakes(sample)]
        right, failed = sum(bool(s.right) for s in batch), sum(m[0] == "false fail" for m in found)
        trials = right + sum(len(sample.wrong) for sample in batch)
        print(
            f"{path.stem}: {len(batch)} replies. {right - failed} of {right} right ones pass. "
            f"{len(found) - failed} of {trials} checks that should fail pass."
        )
        for mistake, check, reply in found:
            print(f"  {mistake}: {check}: {reply!r}")


if __name__ == "__main__":
    main()
