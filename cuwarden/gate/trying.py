"""Runs the changed and the added kernels of a comparison, with the effort spread over distinct edits first."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cuwarden.binaries.image import Image, ImageKind
from cuwarden.diff.findings import toolchain_of
from cuwarden.diff.pairing import Pair, Side
from cuwarden.diff.results import Agreement, KernelDiff, Results, Verdict
from cuwarden.differential.evidence import Evidence, Sighting
from cuwarden.differential.examining import Terms
from cuwarden.differential.scheduling import Entrant, Fixture, examine_all
from cuwarden.errors import InputError
from cuwarden.findings.finding import Finding, Severity
from cuwarden.gate import fingerprints
from cuwarden.gate.assumptions import assumed_of
from cuwarden.gate.policy import Policy
from cuwarden.gate.quoting import source_text
from cuwarden.gate.sanitizing import finding_of, write_witness
from cuwarden.gate.sources import Sources
from cuwarden.gate.weighing import of_strangers, refuted, unless_new, weighed
from cuwarden.isa import word
from cuwarden.program.artifact import Artifact
from cuwarden.program.opening import opened
from cuwarden.program.sass_module import SassModule
from cuwarden.sanitizer import images
from cuwarden.sanitizer.assumption import Assumption
from cuwarden.sanitizer.images import Candidate
from cuwarden.sanitizer.outcome import Outcome


class Quota(NamedTuple):
    instances: int
    """Of one edit."""
    kernels: int


_QUOTAS = {"low": Quota(1, 50), "default": Quota(4, 600), "high": Quota(1 << 30, 1 << 30)}
_GUESSED = ("likeness", "position")
"""Ways of pairing kernels whose names differ."""
_FEW_WORDS, _MOST_ELDERS = 6, 2
_LARGEST = 60_000
"""Instructions. Decoding a larger kernel takes longer than a gate should."""


@functools.lru_cache(64)
def _toolchain(image: Image) -> Hashable:
    try:
        return toolchain_of(opened(image, None))
    except InputError:  # the verdict reports a damaged image
        return None


def _recompiled(base: Side, head: Side) -> bool:
    return len({_toolchain(base.image), _toolchain(head.image)} - {None}) > 1


def _patch(base: Side, head: Side) -> Hashable:
    """Where only a few words of a cubin's kernel differ, how they do."""
    codes = []
    for side in (base, head):
        module = opened(side.image, None)
        if not isinstance(module, SassModule) or side.image.is_listing or abs(_size(base) - _size(head)) > 1:
            return None
        data = module.cubin.contents(module.cubin.symbols[module.cubin.kernels[side.summary.index]].section)
        codes.append(
            [int.from_bytes(data[at : at + word.SIZE], "little") for at in range(0, len(data), word.SIZE)]
        )
    differing = [word.kind_of_change(old, new) for old, new in zip(*codes, strict=False) if old != new]
    return frozenset(differing) if len(differing) <= _FEW_WORDS else None


def _size(side: Side) -> int:
    return side.summary.resources.instructions or 0


def _spread(edits: Mapping[Hashable, Sequence[Side]], quota: Quota) -> list[tuple[int, Side]]:
    """Each edit's smallest instance, then each one's largest, then others. With how many of its edit came before."""
    chosen = []
    for instances in edits.values():
        ordered = sorted(instances, key=_size)
        step = max((len(ordered) - 2) // max(quota.instances - 1, 1), 1)
        turns = dict.fromkeys((ordered[0], ordered[-1], *ordered[step::step], *ordered))
        chosen += list(enumerate(turns))[: quota.instances]
    return sorted(chosen, key=lambda each: each[0])[: quota.kernels]


@dataclass(frozen=True)
class Trials:
    policy: Policy
    head: Artifact
    sources: Sources
    witnesses: Path | None

    @property
    def _quota(self) -> Quota:
        """A kernel that is left out would fail a gate on results."""
        return _QUOTAS["high" if self.policy.fail_on == "results" else self.policy.effort]

    def _assumed(self, side: Side | Candidate) -> Assumption:
        return assumed_of(self.policy.assumptions, side.name, side.image.arch, side.image.kind)

    def _finding(self, name: str, sighting: Sighting) -> Finding:
        bug, paths = sighting.bug, list[str | None]()
        for launch, suffix in ((bug.launch, ""), (sighting.base_launch, "-base")):
            paths.append(
                write_witness(self.witnesses, name, bug.rule + suffix, launch)
                if self.witnesses is not None and launch
                else None
            )
        return replace(finding_of(bug, paths[0]), base_witness=paths[1], amount=sighting.amount)

    def _kin(self, side: Side) -> str:
        return self.sources.macro(side) or fingerprints.family(side.name)

    def _edit(self, base: Side, head: Side, kernel: KernelDiff) -> Hashable:
        """Instances of a template or a macro share an edit, unless their findings or new words tell them apart."""
        if _recompiled(base, head):
            return head.name  # another compiler is another edit in every kernel
        named = (
            each for each in kernel.findings if each.amount is None and each.severity is not Severity.NOTE
        )
        lines = frozenset((each.rule, each.source and each.source.line) for each in named)
        return self._kin(head), lines, None if any(line for _, line in lines) else _patch(base, head)

    def _fixture(self, base: Side, head: Side, kernel: KernelDiff, brief: bool) -> Fixture:
        old, new = (tuple(each.name for each in side.parameters) for side in self.sources.declarations(head))
        return Fixture(
            Entrant(base.name, base.image, old),
            Entrant(head.name, head.image, new),
            Terms(
                "low" if brief else self.policy.effort,
                self._assumed(head),
                _recompiled(base, head),
                tuple(sorted({each.rule for each in kernel.findings})),
                brief,
            ),
        )

    def _without_twins(self, sides: Sequence[Side]) -> dict[Side, Side]:
        """For each, the one that is run for it: PTX has the results of the SASS beside it, unless it shows more."""
        native = {
            (each.name, each.image.arch.number): each
            for each in sides
            if each.image.kind is ImageKind.SASS and not each.image.is_listing
        }
        found = {}
        for side in sides:
            twin = (
                native.get((side.name, side.image.arch.number)) if side.image.kind is ImageKind.PTX else None
            )
            found[side] = twin if twin and side.name not in images.with_masks(side.image) else side
        return found

    def changed(self, pairs: Sequence[Pair], kernels: Mapping[Side, KernelDiff]) -> dict[Side, KernelDiff]:
        bases = {
            pair.head: pair.base
            for pair in pairs
            if pair.base and pair.head and not kernels[pair.head].verdict.same
        }
        stands_for = self._without_twins(list(bases))
        edit_of: dict[Side, Hashable] = {}
        edits: dict[Hashable, list[Side]] = defaultdict(list)
        for side, base in bases.items():
            if stands_for[side] is side and max(_size(side), _size(base)) <= _LARGEST:
                edit_of[side] = self._edit(base, side, kernels[side])
                edits[edit_of[side]].append(side)
        # An edit with more instances than its quota is examined fully in one, and briefly in the others.
        chosen = {
            side: turn > 0 and len(edits[edit_of[side]]) > self._quota.instances
            for turn, side in _spread(edits, self._quota)
        }

        def examined(briefly: Mapping[Side, bool]) -> dict[Side, Evidence]:
            run = [side for side in bases if side in briefly]
            fixtures = [self._fixture(bases[side], side, kernels[side], briefly[side]) for side in run]
            return dict(zip(run, examine_all(fixtures, self.head.settings), strict=True))

        evidence = examined(chosen)
        differing = {side for side, each in evidence.items() if each.results.outcome is Agreement.DIFFERENT}
        shown_by = {edit_of[side] for side in differing}
        # A brief run that missed what another instance shows would be false comfort.
        if again := [
            side for side in chosen.keys() - differing if chosen[side] and edit_of[side] in shown_by
        ]:
            evidence |= examined(dict.fromkeys(again, False))

        def lowered(side: Side) -> set[str]:
            return refuted(
                kernels[side].findings, evidence[stands_for[side]], side.image.kind is ImageKind.PTX
            )

        found = {}
        for side in bases:
            kernel, own = kernels[side], evidence.get(stands_for[side])
            siblings = [each for each in edits.get(edit_of.get(stands_for[side]), ()) if each in evidence]
            if (
                kernel.paired_by in _GUESSED
                and siblings
                and all(evidence[each].unrelated for each in siblings)
            ):
                kernel = replace(kernel, findings=tuple(of_strangers(kernel.findings)))
            if own:
                shown = [self._finding(side.name, each) for each in own.sightings]
                found[side] = replace(
                    kernel,
                    results=own.results,
                    findings=(*shown, *weighed(kernel.findings, lowered(side), own.remarks)),
                )
                continue
            rules = set.intersection(*map(lowered, siblings)) if siblings else set()
            reason = self._left_out(side, stands_for[side] in edit_of, [evidence[each] for each in siblings])
            found[side] = replace(
                kernel,
                results=Results(Agreement.UNTESTED, reason),
                findings=tuple(weighed(kernel.findings, rules, {})),
            )
        return found

    def _left_out(self, side: Side, eligible: bool, siblings: Sequence[Evidence]) -> str:
        if not eligible:
            return f"it has over {_LARGEST:,} instructions, which is too many to run"
        if not siblings:
            return f"not run: the effort went to {self._quota.kernels} other kernels; --effort high runs all"
        counts = Counter(each.results.outcome for each in siblings)
        tally = ", ".join(f"{counts[each]} {each}" for each in Agreement if counts[each])
        return f"not run: the effort went to other instances of this edit ({tally}); --effort high runs all"

    def _sanitized(self, sides: Sequence[Side]) -> dict[Side, Outcome]:
        candidates = [Candidate(each.name, each.image) for each in sides]
        outcomes = images.sanitize_all(self.head, candidates, self.policy.effort, self._assumed, source_text)
        return dict(zip(sides, outcomes, strict=True))

    def _elders(self, side: Side, kernels: Mapping[Side, KernelDiff]) -> list[Side]:
        """Instances of an added kernel's template that the base has too, unchanged. The likest in size come first."""
        kin, target = self._kin(side), (side.image.arch, side.image.kind)
        found = (
            each
            for each, kernel in kernels.items()
            if kernel.verdict.same and (each.image.arch, each.image.kind) == target and self._kin(each) == kin
        )
        return sorted(found, key=lambda each: abs(_size(each) - _size(side)))[:_MOST_ELDERS]

    def added(self, kernels: Mapping[Side, KernelDiff]) -> tuple[dict[Side, KernelDiff], int]:
        """And how many of them were not run."""
        sides = [side for side, each in kernels.items() if each.verdict is Verdict.ADDED]
        stands_for, edits = self._without_twins(sides), defaultdict[Hashable, list[Side]](list)
        own = [side for side in sides if stands_for[side] is side]
        for side in own:
            if _size(side) <= _LARGEST:
                edits[self._kin(side)].append(side)
        chosen = {side for _, side in _spread(edits, self._quota)}
        outcomes = self._sanitized([side for side in own if side in chosen])
        bugs = {
            side: [each for each in outcome.bugs if each.rule != "index-may-overflow"]
            for side, outcome in outcomes.items()
        }
        elders = {
            side: self._elders(side, kernels) for side in bugs if any(each.lines for each in bugs[side])
        }
        inherited = self._sanitized(list(dict.fromkeys(each for some in elders.values() for each in some)))
        found = {}
        for side, shown in bugs.items():
            known = {each.name: inherited[each].bugs for each in elders.get(side, ())}
            findings = (unless_new(self._finding(side.name, Sighting(each)), each, known) for each in shown)
            found[side] = replace(kernels[side], findings=(*findings, *kernels[side].findings))
        return found, len(own) - sum(each.health != "untested" for each in outcomes.values())
