"""`compare`: from two builds to the gate's answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cuwarden.binaries.image import ImageKind
from cuwarden.diff.judging import Judgement, judge_all
from cuwarden.diff.pairing import Pair, Side, pair_kernels
from cuwarden.diff.results import Agreement, Comparison, KernelDiff, Results, Verdict
from cuwarden.findings.finding import Finding, Severity
from cuwarden.findings.registry import all_rules
from cuwarden.gate import launch_options
from cuwarden.gate.assumptions import EFFORTS
from cuwarden.gate.budgeting import apply_budgets, with_spill_sites
from cuwarden.gate.builds import read_builds
from cuwarden.gate.config import Config, one_of, policy_of
from cuwarden.gate.overlap import kept_apart
from cuwarden.gate.policy import INCREASES, Policy
from cuwarden.gate.quoting import Reader, as_it_is
from cuwarden.gate.rules import inventory, resources
from cuwarden.gate.rules.inventory import HostView, Inventory, Removal
from cuwarden.gate.ruling import fails_on_results, rule_on
from cuwarden.gate.sources import Sources
from cuwarden.program.artifact import Artifact, Input, as_artifact

_VERDICT_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}
_IDENTICAL = Judgement(Verdict.IDENTICAL, "the same bytes")
_PROVED = Results(Agreement.PROVED, "the code computes the same values", coverage=1.0)
_NOT_RUN = Results(Agreement.UNTESTED, "the effort is none, so nothing was run")
_NOTHING_TO_RUN = (Verdict.IDENTICAL, Verdict.EQUIVALENT, Verdict.REMOVED)


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The builds are some translation units, compiled here with the same flags. Either may have no kernels."""

    findings: Sequence[Finding]
    base_source: Reader
    relocated: Callable[[KernelDiff], KernelDiff]


def compare(
    base: Artifact | Input | Sequence[Input],
    head: Artifact | Input | Sequence[Input],
    *,
    config: Config = None,
    fail_on: str | None = None,
    max_register_increase: int | None = None,
    max_instruction_increase_percent: float | None = None,
    listings: bool = False,
    all_figures: bool = True,
    effort: str | None = None,
    witnesses: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Pairs the kernels of two builds, and says what changed in each and whether the gate passes.

    No configuration is read unless `config` names a file, is its table, or is True; the other arguments override
    it. With `listings`, each changed kernel also gets its instructions side by side. Without `all_figures`,
    where a large part of the builds is the same bytes, its kernels get no figures unless a budget needs them.

    Both builds of each changed kernel are run in the emulator. `effort` is `none`, `low`, `default` or `high`, and
    a launch file for each finding of those runs is written under `witnesses`.
    """
    policy = policy_of(
        config,
        fail_on,
        max_register_increase=max_register_increase,
        max_instruction_increase_percent=max_instruction_increase_percent,
    )
    builds = kept_apart(as_artifact(base), as_artifact(head))
    return compare_under(policy, *builds, listings, all_figures, effort, witnesses)


def _with_effort(policy: Policy, effort: str | None) -> Policy:
    return policy if effort is None else replace(policy, effort=one_of(effort, EFFORTS, "effort"))


def _require_kernels(base: Artifact, head: Artifact, builds: Inventory, findings: Sequence[Finding]) -> None:
    for artifact, build in ((head, builds.head), (base, builds.base)):
        # A filter may rightly leave one side empty; an input with no kernels at all is a broken build.
        excused = (
            bool(str(artifact.selection)) and not build.damaged and (builds.base.sides or builds.head.sides)
        )
        unchecked = any(finding.rule == "not-analysed" for finding in findings) and not build.damaged
        if (
            not build.sides
            and not excused
            and not unchecked
            and not (artifact is base and _has_first_kernels(builds))
        ):
            raise artifact.nothing_found(
                [each for _, found in build.surveys for each in found.skipped] + [*artifact.unread]
            )


def compare_under(
    policy: Policy,
    base: Artifact,
    head: Artifact,
    listings: bool,
    all_figures: bool,
    effort: str | None,
    witnesses: str | os.PathLike[str] | None,
    excerpt: Excerpt | None = None,
) -> Comparison:
    policy = _with_effort(policy, effort)
    if policy.waivers:
        policy = policy.for_rules(_own_rules())
    builds, skipped = read_builds(base, head, None if all_figures else policy.budgets, policy.assumptions)
    findings = list(inventory.rules.apply(builds))
    first_kernels = not excerpt and _has_first_kernels(builds)
    if excerpt:  # an architecture can go only with its last kernel, which `kernel-removed` reports
        findings = [*excerpt.findings, *(each for each in findings if each.rule != "arch-dropped")]
    else:
        _require_kernels(base, head, builds, findings)

    pairs = pair_kernels(builds.base.sides, builds.head.sides)
    is_source = all(root.endswith(".cu") for root in base.roots)  # so it was compiled just now
    sources = Sources(pairs, excerpt.base_source if excerpt else as_it_is if is_source else None)
    changed = [
        (pair.base, pair.head)
        for pair in pairs
        if pair.base and pair.head and not _same_bytes(pair.base, pair.head)
    ]
    running = ["cuwarden.gate.trying"] * (policy.effort != "none")
    judgements = judge_all(changed, head.settings, listings, sources.matching, running)
    judged = dict(zip((old for old, _ in changed), judgements, strict=True))
    unruled = {
        _subject(pair): _kernel_diff(
            pair, judged.get(pair.base) if pair.base else None, builds, policy, sources
        )
        for pair in pairs
    }
    unsanitized = 0
    if policy.effort != "none" and any(each.verdict not in _NOTHING_TO_RUN for each in unruled.values()):
        from cuwarden.gate.trying import Trials  # NumPy and the emulator take long to load

        trials = Trials(policy, head, sources, None if witnesses is None else Path(witnesses))
        sanitized, unsanitized = trials.added(unruled)
        unruled |= sanitized | trials.changed(pairs, unruled)
    if excerpt:
        unruled = {side: excerpt.relocated(each) for side, each in unruled.items()}
    findings += _symbol_findings(builds, unruled, head, policy)
    budgeted = apply_budgets(policy.budgets, builds.head, head.settings)
    raised = {side: [*each.findings, *budgeted.findings.get(side, ())] for side, each in unruled.items()}
    ruling = rule_on(
        policy,
        dict([(None, findings), *with_spill_sites(raised, head.settings).items()]),
        (each.verdict for each in unruled.values()),
        sources,
    )
    kernels = sorted(
        (
            replace(each, findings=ruling.findings[side]) if raised[side] else each
            for side, each in unruled.items()
        ),
        key=_badness,
    )
    skipped += [each for judgement in judged.values() for each in judgement.skipped]
    skipped += budgeted.skipped
    return Comparison(
        base.name,
        head.name,
        tuple(kernels),
        ruling.findings[None],
        tuple(dict.fromkeys(skipped)),
        policy.fail_on,
        ruling.failed or any(fails_on_results(policy.fail_on, each) for each in kernels),
        (
            *[f"{base.name} has no kernels, so every kernel is added"] * first_kernels,
            *(
                [f"{unsanitized:,} of the added kernels went untested; `cuwarden sanitize` says which"]
                if unsanitized
                else []
            ),
            *(f"{old.name}: {each}" for old, judgement in judged.items() for each in judgement.notices),
            *_stale_entries(pairs),
            *launch_options.notices(pairs),
            *budgeted.notices,
            *ruling.notices,
        ),
        policy.path,
        policy.effort,
    )


def _own_rules() -> set[str]:
    from cuwarden.gate.rules import sites

    return all_rules().keys() - sites.IDS - {"index-may-overflow"}


def _has_first_kernels(builds: Inventory) -> bool:
    """The base is device code that was read whole, and has no kernel yet."""
    readable = all(image.kind is not ImageKind.LTO for image, _ in builds.base.surveys)
    return bool(builds.head.sides) and not builds.base.sides and not builds.base.damaged and readable


def _same_bytes(base: Side, head: Side) -> bool:
    old, new = base.summary, head.summary
    if base.image.is_listing or head.image.is_listing:  # equal text can hide a difference
        return False
    if base.content == head.content and old.index == new.index:
        return True
    launch = base.image.arch == head.image.arch and base.image.triton == head.image.triton
    return (
        launch and old.identity is not None and (old.identity, old.resources) == (new.identity, new.resources)
    )


def _stale_entries(pairs: Sequence[Pair]) -> Iterator[str]:
    """In a Triton cache that was not emptied, the old build of an edited kernel takes the new one's partner."""
    kept = {
        (pair.head.name, pair.head.image.arch, pair.head.tuning)
        for pair in pairs
        if pair.base and pair.head and pair.head.tuning and _same_bytes(pair.base, pair.head)
    }
    added = (pair.head for pair in pairs if pair.head and not pair.base)
    for name in dict.fromkeys(
        side.name for side in added if (side.name, side.image.arch, side.tuning) in kept
    ):
        yield (
            f"{name} has a new variant beside an unchanged one, and it was compared with nothing;"
            " if the kernel was edited, empty the Triton cache and compile again"
        )


def _symbol_findings(
    builds: Inventory, kernels: Mapping[Side, KernelDiff], head: Artifact, policy: Policy
) -> Iterator[Finding]:
    """With a filter on kernels, the question is about those kernels alone."""
    explained = {
        side.image
        for side, each in kernels.items()
        if any(one.rule == "data-changed" for one in each.findings)
    }
    for finding in (
        inventory.host_rules.apply(HostView(builds, explained)) if not head.selection.filters_kernels else ()
    ):
        yield replace(finding, severity=Severity.ERROR) if policy.fail_on == "change" else finding


def _subject(pair: Pair) -> Side:
    side = pair.head or pair.base
    assert side is not None
    return side


def _increases(policy: Policy, sides: Sequence[Side]) -> dict[str, float]:
    """The tightest limits on deltas. A budget follows a kernel through a rename."""
    limits: dict[str, float] = {}
    for budget in policy.budgets:
        if any(budget.scope.takes(side.name, side.image.arch, side.image.kind) for side in sides):
            for key in budget.limits.keys() & INCREASES:
                limits[key] = min(budget.limits[key], limits.get(key, budget.limits[key]))
    return limits


def _kernel_diff(
    pair: Pair, judgement: Judgement | None, builds: Inventory, policy: Policy, sources: Sources
) -> KernelDiff:
    base, head, side = pair.base, pair.head, _subject(pair)
    findings: list[Finding] = []
    if base and head:
        judgement = judgement or _IDENTICAL
        if judgement.verdict.same and (overruled := builds.beyond_the_code(base, head)):
            judgement = replace(judgement, verdict=overruled[0], reason=overruled[1])
        verdict, reason = judgement.verdict, judgement.reason
        if verdict is not Verdict.IDENTICAL:
            figures = resources.Figures(
                base.summary.resources,
                head.summary.resources,
                (base.name, head.name),
                judgement.attributes,
                side.image.kind,
                verdict,
                reason,
                _increases(policy, (base, head)),
                partial(sources.declarations, head),
            )
            findings = [*judgement.findings, *resources.rules.apply(figures)]
    elif (builds.head if base else builds.base).damaged:
        verdict, reason = Verdict.UNKNOWN, "its partner may be in a damaged image"
    elif base:
        verdict, reason = Verdict.REMOVED, "only in the base"
        findings = list(inventory.removal_rules.apply(Removal(base, builds.head)))
    else:
        verdict, reason = Verdict.ADDED, "only in the head"
    return KernelDiff(
        base.name if base else None,
        head.name if head else None,
        base.image.id if base else None,
        head.image.id if head else None,
        pair.by,
        str(side.image.arch),
        str(side.image.kind),
        verdict,
        reason,
        base.summary.resources if base else None,
        head.summary.resources if head else None,
        tuple(findings),
        judgement.listing if judgement else (),
        (_PROVED if verdict.same else _NOT_RUN) if base and head else None,
    )


def _badness(kernel: KernelDiff) -> tuple[float, ...]:
    """Sorts the worst first, and keeps the input's order among equals."""
    if kernel.verdict is Verdict.IDENTICAL and not kernel.findings:
        return (1,)
    standing = [finding.severity for finding in kernel.findings if not finding.waived]
    counts = [standing.count(severity) for severity in Severity]
    deltas = {field: delta or 0 for field, delta in kernel.deltas.items()}
    size = max((kernel.base.instructions or 0) if kernel.base else 0, 1)
    return (
        -bool(counts[0]),
        -bool(counts[0] or counts[1]),
        -counts[0],
        _VERDICT_RANK[kernel.verdict] if not counts[0] else 0,
        -max(deltas["spill_store_bytes"] + deltas["spill_load_bytes"], 0),
        min(deltas["occupancy"], 0),
        -deltas["stack_bytes"],
        -deltas["instructions"] / size,
        -deltas["registers"],
    )
