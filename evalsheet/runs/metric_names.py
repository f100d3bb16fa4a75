"""The metrics that a suite can have, known before it runs, to validate --min-metric."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from evalsheet.checks.classes import classified
from evalsheet.checks.loading import kind_of
from evalsheet.checks.registry import Registry
from evalsheet.core.metrics import (
    accuracy_names,
    canonical,
    in_order,
    is_of_repeats,
    label_metric_names,
    repeat_metric_names,
)
from evalsheet.core.text import clip, listed, suggest
from evalsheet.errors import InputError
from evalsheet.runs.inputs import Inputs
from evalsheet.settings import metric_bar

_NEEDS = (
    "macro_f1 and recall:LABEL need `label` checks with two labels or more, accuracy:FIELD a field "
    "column or a `json` check with that key, and pass^K a `repeat` of K."
)


def _may_give_values(registry: Registry, kind: str) -> bool:
    """Any check of the user's may, since only its verdicts tell."""
    known = registry.checks[kind_of(registry, kind).name]
    module = getattr(known.function, "__module__", None) or ""
    is_users = registry.touches is not None and not module.startswith("evalsheet.checks.")
    return not kind.startswith("not_") and (known.traits.metric or known.traits.embeds or is_users)


def _possible(inputs: Inputs) -> Iterator[str]:
    grader = inputs.grader
    cases = [case for case in inputs.cases if not (case.skip or grader.is_unscored(case))]
    kinds = {check.kind for case in cases for check in case.checks}
    yield from (kind for kind in kinds if _may_give_values(grader.registry, kind))
    own = {check for case in cases for check in case.own_checks}
    yield from (name for check in own for name in accuracy_names(check))
    for check, label in classified(c for case in cases for c in case.checks).items():
        if check in own:
            yield from label_metric_names(check.field, label)
    yield from repeat_metric_names(inputs.settings.repeat)


def no_such_metric(name: str, known: Collection[str], owner: str) -> str:
    """The message for a name that is not among the `known`. `owner` is as in "this suite has"."""
    has = f" There are: {listed(in_order(known), 30)}." if known else ""
    return f"--min-metric: {owner} no metric {clip(name)}.{suggest(name, known)}{has} {_NEEDS}"


def require_possible_metrics(
    inputs: Inputs, bars: Sequence[str], *, measured: Iterable[str] = (), any_repeat: bool = False
) -> None:
    """Raises InputError for each bar on a metric that the suite cannot have.

    With `any_repeat`, the run that will be gated may have another --repeat than `inputs`.
    """
    if not bars:
        return
    known = {*_possible(inputs), *measured}
    names = dict.fromkeys(metric_bar(bar)[0] for bar in bars)
    lacking = (n for n in names if not (canonical(n, known) or (any_repeat and is_of_repeats(n))))
    if problems := [no_such_metric(name, known, "this suite has") for name in lacking]:
        raise InputError(*problems)
