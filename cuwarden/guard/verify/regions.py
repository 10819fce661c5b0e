"""The code before a site in which a check can stand."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from cuwarden.cfg.flow import TransferKind
from cuwarden.cfg.paths import Paths
from cuwarden.isa import sass_opcodes
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from cuwarden.program.sass_code import TextCode, WordCode
from cuwarden.program.targets.words import comparisons

_TRAP = "BPT.TRAP 0x1"  # as `__trap()` compiles on sm_75 to sm_121; other forms of `BPT` pause or interrupt
RECORDING = frozenset({"ATOM", "ATOMG", "RED", "REDG"})
"""A violation is counted by an atomic on global memory."""


@dataclass(frozen=True, slots=True)
class Region:
    """Straight runs from which control is sure to reach one site or a trap, and does so without a loop."""

    site: int
    runs: tuple[range, ...]
    """Each stands before those that it leads to. The site ends the last."""
    traps: bool
    """Some path ends in a trap."""
    site_traps: bool
    """The site is conditional, and a trap follows when it is not taken."""


@functools.cache
def _recording_opcodes(arch: Arch) -> frozenset[int]:
    return frozenset(code for code, name in sass_opcodes.opcode_names(arch).items() if name in RECORDING)


def _offsets_of(code: WordCode | TextCode, opcodes: frozenset[int], names: Container[str]) -> list[int]:
    if isinstance(code, WordCode):
        return [offset for offset, _ in code.select(opcodes)]
    return [offset for offset, each in code.instructions.items() if each.opcode in names]


class Regions:
    """Of one section. Without `by_text` any `BPT` passes for a trap, so the regions are only candidates."""

    def __init__(self, code: WordCode | TextCode, by_text: bool) -> None:
        self.code, self._flow, self._by_text = code, code.flow, by_text
        self._traps = list(filter(self._is_dead_end, _offsets_of(code, frozenset({words.BPT}), ("BPT",))))
        # Plain code is full of atomics, so only those in appended code are taken to record anything.
        is_extended = self._flow.offsets[-1] > self.end
        atomics = _offsets_of(code, _recording_opcodes(code.arch), RECORDING) if is_extended else ()
        self._atomics = [each for each in atomics if each > self.end]

    @cached_property
    def end(self) -> int:
        return self._flow.end_of_functions()

    @cached_property
    def paths(self) -> Paths:
        """With no return address named, each call is taken to return to the next instruction."""
        return Paths(self._flow, tuple)

    def onward(self, offset: int) -> list[int] | None:
        """Where an instruction can lead; None unless it is a direct branch or no transfer at all."""
        transfer, following = self._flow.transfers.get(offset), offset + words.SIZE
        if transfer is None:
            return [following]
        if transfer.kind is not TransferKind.BRANCH or transfer.dynamic or not transfer.targets:
            return None
        return [*transfer.targets, *[following] * transfer.conditional]

    def _is_dead_end(self, trap: int) -> bool:
        """A debugger can resume after a trap, so what follows must lead nowhere."""
        following = trap + words.SIZE
        after = self._flow.transfers.get(following)
        if self._flow.transfers[trap].conditional or not after or after.conditional:
            return False
        if self._by_text and str(self.code.instructions[trap]) != _TRAP:
            return False
        return after.kind is TransferKind.EXIT or self.onward(following) in ([trap], [following])

    def _grown(self, seeds: Iterable[int], settled: Container[int]) -> list[int]:
        """Adds each run that leads only to those found so far, or to `settled` ones."""
        order = list(seeds)
        found = set(order)
        for start in order:
            for last in self.paths.predecessors(start):
                earlier, onward = self.paths.start(last), self.onward(last)
                if earlier not in found and onward and all(at in found or at in settled for at in onward):
                    found.add(earlier)
                    order.append(earlier)
        return order

    @cached_property
    def _trapping(self) -> frozenset[int]:
        return frozenset(self._grown(map(self.paths.start, self._traps), ()))

    @cached_property
    def _recording(self) -> frozenset[int]:
        return frozenset(map(self.paths.start, self._atomics))

    def before(self, site: int) -> Region | None:
        """None unless a comparison, and a trap or atomic, are near enough for the site to be checked."""
        if not (self._traps or self._atomics) or site not in self._flow.transfers:
            return None
        starts = self._grown([self.paths.start(site)], self._trapping)
        runs = tuple(self.paths.run(start) for start in reversed(starts))
        site_traps = self._flow.transfers[site].conditional and site + words.SIZE in self._trapping
        ends = (at for run in runs for at in self.onward(run[-1]) or ())
        traps = site_traps or not self._trapping.isdisjoint(ends)
        if not traps and self._recording.isdisjoint(starts):
            return None
        return Region(site, runs, traps, site_traps) if any(map(self._compares, runs)) else None

    def _compares(self, run: range) -> bool:
        return bisect_left(self._comparisons, run.start) < bisect_left(self._comparisons, run.stop)

    @cached_property
    def _comparisons(self) -> list[int]:
        return comparisons(self.code)
