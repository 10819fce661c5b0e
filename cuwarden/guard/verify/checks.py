"""Decides, for each site of an image, whether its check holds it to its own set."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from cuwarden.binaries import elf, relocations
from cuwarden.cfg.flow import TransferKind
from cuwarden.guard.outcomes import Check, Verified
from cuwarden.guard.results import Authentication
from cuwarden.guard.verify.candidates import Candidate, candidates
from cuwarden.guard.verify.facts import Case, Claim
from cuwarden.guard.verify.interpreter import Interpreter, Outcome
from cuwarden.guard.verify.schedule import dependency_faults
from cuwarden.guard.verify.terms import Half, Tag
from cuwarden.isa import word as words
from cuwarden.isa.model import Immediate, Instruction, Label, Symbol
from cuwarden.program.sass_code import WordCode, prefetch
from cuwarden.program.sass_module import SassModule
from cuwarden.program.targets.model import Place, Precision, Recovered, SiteKind, Target
from cuwarden.program.targets.recovery import Recovery, recover


def _identity(target: Target) -> Target:
    """A place in the image is the same whichever function it is counted from."""
    return target._replace(function="") if target.section else target


def _is_displaced(instruction: Instruction) -> bool:
    """A return address or function pointer is absolute, or counts from the start of the section."""
    match instruction.operands[-1]:
        case Label(offset=distance) | Immediate(value=distance):
            return distance != 0
        case operand:
            return isinstance(operand, Symbol)


class _Verifier:
    def __init__(self, module: SassModule, sites: Sequence[Recovered], sections: set[int]) -> None:
        self._module, self._sites = module, sites
        self._recovery = Recovery(module, sections)
        self._program = self._recovery.program
        self._interpreters: dict[int, Interpreter] = {}
        self._openings_by_section: dict[int, set[int] | range] = {}

    @cached_property
    def _addressed(self) -> Mapping[int, set[int]]:
        """By section, the offsets that a dynamic transfer can go to or that a relocation names."""
        cubin, found = self._module.cubin, defaultdict(set)
        for site in self._sites:
            for target in site.targets:
                found[target.section].add(target.offset)
        for index, section in enumerate(cubin.sections):
            if section.flags & elf.SHF_ALLOC and not section.flags & elf.SHF_MERCURY:
                contents = cubin.contents(index) if cubin.relocations(index) else b""
                for each in cubin.relocations(index):
                    symbol = cubin.symbols[each.symbol]
                    found[symbol.section].add(symbol.value + relocations.addend(each, contents))
        return found

    def _openings(self, section: int) -> set[int] | range:
        if section not in self._openings_by_section:
            paths = self._program.paths(section)
            flow = paths.flow
            branches = (each for each in flow.transfers.values() if each.kind is TransferKind.BRANCH)
            resumes = map(paths.resume, paths.calls)
            self._openings_by_section[section] = (
                flow.offsets
                if any(each.targets is None for each in branches)
                else {*flow.entries, *flow.joins, *resumes, *self._addressed.get(section, ())}
            )
        return self._openings_by_section[section]

    def _resolve(self, section: int, instruction: Instruction, operand: Symbol) -> Target | None:
        index = self._program.pointers.relocated_symbol(Place(section, instruction.offset), operand.name)
        if index is None:
            return None
        target = self._program.pointers.function(index)
        return _identity(target._replace(offset=target.offset + operand.addend))

    def _accepted(self, site: Recovered, outcome: Outcome, case: Case) -> set[Target]:
        """What the target is known to be in this case. Several are all the same address."""
        lows = {outcome.low, *(subject for claim, subject in case if claim is Claim.LOW)}
        highs = {outcome.high, *(subject for claim, subject in case if claim is Claim.HIGH)}
        base = self._program.reader(site.place.section).base(site.place.offset)
        if base is None:
            named = (each for each in lows if isinstance(each, Half) and each.part == "32@lo")
            return {each.of for each in named if Half("32@hi", each.of) in highs}
        numbers = ([each for each in group if isinstance(each, int)] for group in (lows, highs))
        return {
            Target("", base + words.signed(high << 32 | low, 64), site.place.section)
            for low, high in itertools.product(*numbers)
        }

    @cached_property
    def _wider(self) -> Mapping[Place, Recovered]:
        (found,) = recover([(self._module, [site.place for site in self._sites])], by_signature=False)
        return {site.place: site for site in found}

    def _tolerated(self, site: Recovered, outside: set[Target]) -> tuple[Target, ...]:
        return (
            tuple(each for each in self._wider[site.place].targets if _identity(each) in outside)
            if outside
            else ()
        )

    def verified(self, site: Recovered, candidate: Candidate) -> Verified:
        section = site.place.section
        if site.precision not in (Precision.OWN, Precision.COARSE) or not site.register:
            return Verified()
        is_return = site.kind is SiteKind.RETURN
        if site.kind is not SiteKind.BRANCH and _is_displaced(
            candidate.regions.code.instructions[site.place.offset]
        ):
            return Verified(flaw="it adds a displacement to its target")
        if section not in self._interpreters:
            resolve = partial(self._resolve, section)
            self._interpreters[section] = Interpreter(candidate.regions, self._openings(section), resolve)
        outcome = self._interpreters[section].outcome(candidate.region, site.register)
        allowed = set(map(_identity, site.targets))
        accepted = {case: self._accepted(site, outcome, case) for case in outcome.known}
        extra = self._tolerated(site, set[Target]().union(*accepted.values()) - allowed)
        allowed.update(map(_identity, extra))
        passing = [case for case, found in accepted.items() if found & allowed]
        missed = outcome.known.difference(passing)
        if flaw := _flaw(accepted, allowed if site.precision is Precision.OWN else set(), missed):
            is_tested = any(claim is not Claim.RECORDED for case in outcome.known for claim, _ in case)
            return Verified(flaw=flaw if is_tested else None)
        if not (missed or candidate.region.traps):
            return Verified()
        if early := _read_too_soon(candidate):
            return Verified(flaw=f"its check does not wait for its own result: {early[0]}")
        authentication = self._authentication(site, passing, bool(missed)) if is_return else None
        return Verified(Check.RECORDS if missed else Check.TRAPS, authentication, also_passes=extra)

    def _authentication(self, site: Recovered, passing: Sequence[Case], records: bool) -> Authentication:
        cases = [case for case in passing if not records or (Claim.RECORDED, None) not in case]
        if not cases:
            return Authentication.SET
        shared = frozenset.intersection(*cases)
        for claim, subject in shared:
            match claim, subject:
                case Claim.COPY, (int(offset), str(register)):
                    if self._recovery.keeps_return_address(
                        site.place, Place(site.place.section, offset), register
                    ):
                        return Authentication.REGISTER_COPY
        entry, interpreter = self._program.owner(site.place), self._interpreters[site.place.section]
        tags = (subject for claim, subject in shared if isinstance(subject, Tag))
        assert site.register
        kinds = (interpreter.tagging(entry.offset, site.register, each) for each in tags)
        return min(filter(None, kinds), default=Authentication.SET)


def _read_too_soon(candidate: Candidate) -> list[str]:
    """A branch that runs before its predicate is ready takes the old one.

    The compiler's own stall counts are trusted, and a listing may lack them.
    """
    code = candidate.regions.code
    offsets = (at for run in candidate.region.runs for at in run if at > candidate.regions.end)
    tests = [at for at in offsets if code.instructions[at].opcode in ("ISETP", "PLOP3")]
    return dependency_faults(code, tests) if isinstance(code, WordCode) else []


def _flaw(accepted: Mapping[Case, set[Target]], needed: set[Target], missed: frozenset[Case]) -> str | None:
    silent = [case for case in missed if (Claim.RECORDED, None) not in case]
    if outside := sorted(target.offset for case in silent for target in accepted[case]):
        return f"its check lets offset {outside[0]:#x} pass, which is not one of its targets"
    if silent:
        return "a path reaches it without a test of all 64 bits of the target"
    # Where one case names several addresses it was never meant to hold, and does not show that any can pass.
    clean = (found for case, found in accepted.items() if not missed or (Claim.RECORDED, None) not in case)
    if refused := sorted(needed.difference(*(found for found in clean if len(found) == 1))):
        return f"its check refuses offset {refused[0].offset:#x}, where a correct program can go"
    return None


def verify(requests: Sequence[tuple[SassModule, Sequence[Recovered]]]) -> list[dict[Place, Verified]]:
    """For the sites of several images, whose sections are disassembled together and only where a check may be."""
    found = [candidates(module, [site.place for site in sites]) for module, sites in requests]
    prefetch(each.regions.code for group in found for each in group.values())
    results = []
    for (module, sites), places in zip(requests, found, strict=True):
        group = candidates(module, places, by_text=True)
        verifier = _Verifier(module, sites, {place.section for place in group})
        results.append(
            {site.place: verifier.verified(site, group[site.place]) for site in sites if site.place in group}
        )
    return results
