"""What a verdict does not cover, and what to do about that."""

from collections.abc import Iterator

from evalsheet.core import hints
from evalsheet.core.text import listed
from evalsheet.gate import record
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import is_application, is_live


def _accept_on_main() -> str:
    update = hints.command("regress", "--update", '--reason "why"', without=("against", "control"))
    return f"run on the main branch: {hints.command('run')} && {update}"


def _on_the_record(found: Decision) -> Iterator[str]:
    """Why drops block that the old version did not show to be the change's doing."""
    before, evidence, pairs = found.baseline, found.evidence, found.pairs
    held = [n for n in found.broke + found.worse if n not in {*found.critical, *before.regraded}]
    if evidence.no_control:
        yield f"The old version was not asked, because {evidence.no_control}."
    shared = [name for name in held if name in pairs and 2 * pairs[name].old <= pairs[name].runs]
    if shared or (pairs and evidence.below_record and not evidence.below_control):
        old, causes = "version", "the baseline was made at another server, or with other headers"
        if is_application(found.results):
            old, causes = "code", "an index, a package, a variable, a server or the provider"
        yield (
            f"The old {old} fails {listed(shared) or 'these cases'} too, so the cause may be "
            f"outside git: {causes}. To accept that for every branch, {_accept_on_main()}"
        )
    unproven = (name for name in held if name not in {*found.confirmed, *found.drift, *shared})
    if thin := [name for name in unproven if not record.record_of(before.entries[name])]:
        yield (
            f"The baseline has under {record.RUNS} runs of {listed(thin)}, too few to tell a drop "
            f"from noise. To renew it, {_accept_on_main()}"
        )


def _on_noise(found: Decision) -> Iterator[str]:
    if regraded := [n for n in found.broke + found.worse if n in found.baseline.regraded]:
        accept = hints.command("regress", "--update", '--reason "why"')
        yield (
            f"The baseline's own answer to {listed(regraded)} fails now, so a check has changed "
            f"its verdict, as after an upgrade. If the check is right, accept that: {accept}"
            + ". A critical case must pass first"
            * bool({*regraded} & {*found.critical})
        )
    if found.evidence.record_p_value is not None:
        yield from _on_the_record(found)
    unsettled = {*found.broke, *found.worse} - {*found.critical, *regraded}
    if unsettled and not found.rules.confirm and found.blocks and is_live(found.results):
        yield (
            "A live model's replies vary, so this may be noise. To find out, ask those cases "
            f"again: {hints.command('regress', '--confirm')}"
        )


def notes(found: Decision) -> Iterator[str]:
    """Each note of a decision, as one sentence or two."""
    before, after = found.baseline, found.results
    yield from before.cautions
    yield from _on_noise(found)
    if found.blocks and not found.rules.against and set(found.drift) - found.excused:
        yield (
            "A DRIFT case is not this change's doing. To gate only the change, name the commit "
            f"that it started from: {hints.command('regress', '--against HEAD')}"
        )
    if after.replayed and not before.replayed:
        yield "These results are a replay, and the baseline's were live. No model was called."
    if after.model != before.model:
        yield f"The model is {after.model}; the baseline's was {before.model}."
    elif after.served and before.served and not set(after.served) <= set(before.served):
        yield (
            f"The provider now serves {listed(after.served)} under this name; for the baseline it "
            f"served {listed(before.served)}."
        )
    if found.flaky:
        yield f"Not protected, because flaky: {listed(found.flaky)}."
    if drifted := [name for name in found.drift if name in found.excused]:
        yield f"Failing, but not because of this change: {listed(drifted)}."
    if unscored := [name for name, entry in after.entries.items() if entry.status == "unscored"]:
        yield f"Not protected, because they have no check yet: {listed(unscored)}."
    failing, own = set(found.gaps), before.branch.own.entries if before.branch else {}
    passing = [name for name in found.new if name not in failing] + found.fixed
    unguarded = [name for name in passing if name not in own or own[name].status != "pass"]
    if unguarded and not found.blocks:
        yield f"Not protected until `regress --update`, because new or fixed: {listed(unguarded)}."
