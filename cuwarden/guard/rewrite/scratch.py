"""The registers and predicates that a patch may use, and how many registers a kernel may have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache

from cuwarden.cfg.blocks import Block
from cuwarden.cfg.dataflow import solve
from cuwarden.cfg.graph import Cfg
from cuwarden.guard.rewrite import encoding
from cuwarden.isa import word as words
from cuwarden.isa.effects import Action, Effects
from cuwarden.isa.model import Immediate, Instruction
from cuwarden.isa.occupancy import occupancy
from cuwarden.program.sass_module import SassModule
from cuwarden.program.sites.model import Place

RESERVED = 2
"""A function's register count is its highest register plus three."""
_UNIT, _MOST = 8, 255
_UNIFORM_PAIRS = range(4, 62, 2)
_BLOCK_SIZES = range(1024, 0, -32)
_GRAPHS_KEPT = 16
_PROMPT = (Action.PURE, Action.CONTROL, Action.NOP)


@dataclass(frozen=True, slots=True)
class _Use:
    named: frozenset[str]
    lingering: frozenset[str]
    """Those that an instruction may still read or write although no scoreboard says so."""
    opaque: bool
    """Some instruction is not in the tables, and may touch any register."""
    shrinks_to: int | None
    """The lowest count that `setmaxnreg` sets."""


@dataclass(frozen=True, slots=True)
class _Room:
    """Register numbers lie below these."""

    owned: int
    free: int
    """The same allocation covers them, so they cost no occupancy."""
    most: int


def _lingering(instruction: Instruction, effects: Effects) -> frozenset[str]:
    """ptxas sets no scoreboard on a store whose registers nothing overwrites soon, so no wait makes them free."""
    unwatched = effects.action not in _PROMPT and not encoding.scoreboards_set(instruction.word or 0)
    if unwatched or effects.action is Action.ASYNC:
        return frozenset(each for each in effects.uses | effects.defs if each[0] == "R")
    return frozenset()


def _lingering_before(cfg: Cfg, offset: int, anywhere: frozenset[str]) -> frozenset[str]:
    """A register is settled once the code itself overwrites it. Callers and callees may leave any of `anywhere`."""
    leaving = [frozenset[str]()] * len(cfg.blocks)

    def through(block: Block, stop: int | None = None) -> frozenset[str]:
        found = set(() if block.id else anywhere).union(*(leaving[each] for each in block.predecessors))
        for instruction in cfg.instructions(block):
            if instruction.offset == stop:
                return frozenset(found)
            effects = cfg.code.effects(instruction)
            found -= frozenset() if instruction.guard else effects.defs
            found |= _lingering(instruction, effects)
        return anywhere if block.transfer and block.transfer.callees != () else frozenset(found)

    def update(index: int) -> tuple[int, ...]:
        old, leaving[index] = leaving[index], through(cfg.blocks[index])
        return cfg.blocks[index].successors if leaving[index] != old else ()

    solve(range(len(cfg.blocks)), update)
    return through(cfg.block_at(offset), offset)


class Scratch:
    def __init__(self, module: SassModule) -> None:
        self._module = module
        self.kernels: dict[int, list[int]] = defaultdict(list)
        """Those that can reach each code section."""
        for kernel in range(len(module.names)):
            for section in module.sections(kernel):
                self.kernels[section].append(kernel)
        self._graph = lru_cache(_GRAPHS_KEPT)(module.call_graph)
        self._scopes: dict[int, set[int]] = {}
        self._own: dict[int, _Use] = {}
        self._uses: dict[int, _Use] = {}
        self._rooms: dict[int, _Room] = {}
        self._busy: dict[Place, frozenset[str] | None] = {}

    def scope(self, section: int) -> set[int]:
        """The sections that share a thread's registers with this one."""
        if section not in self._scopes:
            found = {each for kernel in self.kernels[section] for each in self._module.sections(kernel)}
            self._scopes[section] = found or set(self._module.links.reach(section).sections)
        return self._scopes[section]

    def _scan(self, section: int) -> _Use:
        if section not in self._own:
            code, named, lingering = self._module.code(section), set[str](), set[str]()
            opaque, counts = False, list[int]()
            for instruction in code.instructions.values():
                effects = code.effects(instruction)
                named |= effects.uses | effects.defs
                opaque |= effects.action is Action.UNKNOWN
                lingering |= _lingering(instruction, effects)
                if instruction.opcode == "USETMAXREG":
                    numbers = (each.value for each in instruction.operands if isinstance(each, Immediate))
                    counts.append(int(next(numbers, 0)))
            self._own[section] = _Use(
                frozenset(named), frozenset(lingering), opaque, min(counts, default=None)
            )
        return self._own[section]

    def _use(self, section: int) -> _Use:
        if section not in self._uses:
            found = [self._scan(each) for each in self.scope(section)]
            self._uses[section] = _Use(
                frozenset().union(*(each.named for each in found)),
                frozenset().union(*(each.lingering for each in found)),
                any(each.opaque for each in found),
                min((each.shrinks_to for each in found if each.shrinks_to is not None), default=None),
            )
        return self._uses[section]

    def _allowed(self, kernel: int, count: int) -> int:
        """The highest count within the kernel's cap at which every launch that fitted still fits.

        The blocks that launch bounds ask to be resident are not recorded, so all that were resident stay so.
        """
        figures, arch = self._module.figures(kernel), self._module.image.arch

        def blocks(registers: int, size: int) -> int:
            found = occupancy(arch, registers, 0, size, 0)
            return found.blocks if found else 0

        bound = figures.required_threads or figures.max_threads
        size = bound or next((each for each in _BLOCK_SIZES if blocks(count, each)), 1)
        wanted, cap = max(blocks(count, size), 1) if bound else 1, figures.max_registers or _MOST
        allowed = count + -count % _UNIT
        while allowed < cap and blocks(allowed + _UNIT, size) >= wanted:
            allowed += _UNIT
        return max(count, min(allowed, cap))

    def _room(self, section: int) -> _Room:
        if section not in self._rooms:
            cubin, shrinks_to = self._module.cubin, self._use(section).shrinks_to
            counts = {each: cubin.registers(cubin.kernels[each]) for each in self.kernels[section]}
            owned = max(cubin.registers(cubin.functions[each][0]) or 0 for each in self.scope(section))
            free = min((each + -each % _UNIT for each in counts.values() if each), default=_MOST)
            most = min(
                (self._allowed(each, count) if count else 0 for each, count in counts.items()), default=_MOST
            )
            if shrinks_to is not None:  # these counts add up to the kernel's, which therefore cannot rise
                most = min(most, shrinks_to, *(each or 0 for each in counts.values()))
            self._rooms[section] = _Room(owned - RESERVED, min(free, most) - RESERVED, most - RESERVED)
        return self._rooms[section]

    def unused(self, section: int) -> list[int]:
        """The registers that no code sharing a thread with this section touches."""
        use, room = self._use(section), self._room(section)
        numbers = range(max(room.owned, 0) if use.opaque else 0, room.most)
        return [each for each in numbers if f"R{each}" not in use.named and each != words.STACK_POINTER]

    def _busy_before(self, place: Place, function: str) -> frozenset[str] | None:
        """What is live, or still being accessed, in any kernel that reaches it. None if that is not known."""
        if place not in self._busy:
            graphs = [self._graph(each) for each in self.kernels[place.section]]
            known = bool(graphs) and not self._use(place.section).opaque
            known = known and all(each.complete for graph in graphs for each in graph.functions.values())
            known = known and all(
                function in graph.functions
                and any(place.offset in block.offsets for block in graph.functions[function].blocks)
                for graph in graphs
            )
            anywhere = self._use(place.section).lingering
            found = (
                cfg.liveness.before(place.offset) | _lingering_before(cfg, place.offset, anywhere)
                for cfg in (graph.functions[function] for graph in graphs)
            )
            self._busy[place] = frozenset().union(*found) if known else None
        return self._busy[place]

    def _dead(self, place: Place, function: str, file: str, count: int) -> list[int]:
        use, live = self._use(place.section), self._busy_before(place, function)
        dead = use.named - live if live is not None else frozenset()
        return [each for each in range(count) if f"{file}{each}" in dead]

    def predicates(self, place: Place, function: str) -> Iterator[int]:
        use = self._use(place.section)
        if not use.opaque:
            yield from (each for each in reversed(range(encoding.PT)) if f"P{each}" not in use.named)
            yield from self._dead(place, function, "P", encoding.PT)

    def registers(self, place: Place, function: str, kept: Set[int]) -> Iterator[int]:
        """The cheapest first: unused ones that cost nothing, dead ones, then those that raise the allocation."""
        room, unused = (
            self._room(place.section),
            [each for each in self.unused(place.section) if each not in kept],
        )
        yield from (each for each in unused if each < room.free)
        yield from (
            each for each in self._dead(place, function, "R", room.most) if each != words.STACK_POINTER
        )
        yield from (each for each in unused if each >= room.free)

    def uniform_pair(self, section: int) -> int | None:
        """A dead one will not do: lanes that are elsewhere share it."""
        use = self._use(section)
        found = (each for each in _UNIFORM_PAIRS if use.named.isdisjoint((f"UR{each}", f"UR{each + 1}")))
        return None if use.opaque else next(found, None)
