"""Follows registers through blocks, loops and calls, making merges only where a value is asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from cuwarden.cfg.graph import Cfg
from cuwarden.ir.ops import Op
from cuwarden.ir.types import Type
from cuwarden.ssa.kernel import KernelIr
from cuwarden.ssa.nesting import Nesting


@dataclass(slots=True)
class BlockState:
    """What the walk needs to know of a block."""

    forward: Sequence[int] = ()
    """Predecessors that are evaluated before it."""
    incoming: Sequence[int] = ()
    ways_in: Sequence[tuple[int, int | None]] = ()
    """The sources of its merges, which they share."""
    nesting: Nesting | None = None
    """None in a function with an irreducible loop, where every register is merged at every back edge."""
    is_entry: bool = False
    callers: list[int] = field(default_factory=list)
    """For an entry, the blocks that call it with their own registers."""
    from_outside: bool = False
    """For an entry: it may also start with what `initial` gives."""
    clobbers: frozenset[str] = frozenset()
    """For a call, the registers that come back from `returns`."""
    returns: Sequence[int] = ()
    guard: int | None = None
    current: dict[Hashable, int] = field(default_factory=dict)
    """The registers that it has read or written so far."""
    entering: dict[str, int] = field(default_factory=dict)
    after_call: dict[str, int] = field(default_factory=dict)


class Merges:
    def __init__(
        self,
        kernel: KernelIr,
        states: list[BlockState],
        initial: Callable[[Cfg, str], int],
        type_of: Callable[[Cfg, str], Type],
    ) -> None:
        self._kernel, self._graph, self._states = kernel, kernel.graph, states
        self._initial, self._type_of = initial, type_of
        self._open: list[tuple[int, int, str]] = []

    def _at_end(self, block: int, register: str) -> int:
        """Of a block that is evaluated, but before any callee runs."""
        found = self._states[block].current.get(register)
        return self.entering(block, register) if found is None else found

    def _leaving(self, block: int, register: str) -> int | None:
        state = self._states[block]
        if register in state.clobbers:
            if register not in state.after_call:
                state.after_call[register] = self._merge_later(Op.RETURNED, block, register)
            return state.after_call[register]
        found = state.current.get(register)
        return state.entering.get(register) if found is None else found

    def _anchor(self, block: int) -> int:
        return self._kernel.regions[self._kernel.region_of[block]].node

    def _merge_later(self, op: Op, block: int, register: str) -> int:
        merge = self._graph.fresh(op, self._type_of(self._kernel.places[block].cfg, register))
        self._open.append((merge, block, register))
        self._kernel.open_merges.add(merge)
        return merge

    def _origin(self, block: int, register: str) -> tuple[int, bool]:
        state, inner = self._states[block], self._kernel.places[block].block.id
        if state.nesting is None:
            return block, len(state.forward) < len(state.incoming)
        origin, varies = state.nesting.origin(inner, register)
        return block - inner + origin, varies

    def entering(self, block: int, register: str) -> int:
        states = self._states
        state = states[block]
        if (found := state.entering.get(register)) is not None:
            return found
        only_way_in = len(state.incoming) == len(state.forward) == 1 and not state.is_entry
        if only_way_in and (found := self._leaving(state.forward[0], register)) is not None:
            state.entering[register] = found
            return found
        origin, varies = self._origin(block, register)
        if (found := states[origin].entering.get(register)) is not None:
            state.entering[register] = found
            return found
        stack = [(block, origin, varies)]
        while stack:
            asker, origin, varies = stack[-1]
            state = states[origin]
            if register in state.entering:
                states[asker].entering[register] = state.entering[register]
                stack.pop()
            elif varies or state.callers:
                state.entering[register] = self._merge_later(Op.PHI, origin, register)
            elif state.is_entry:
                state.entering[register] = self._initial(self._kernel.places[origin].cfg, register)
            else:
                arriving = [self._leaving(each, register) for each in state.forward]
                known = [each for each in arriving if each is not None]
                if len(known) < len(arriving):
                    asked = (
                        each for each, value in zip(state.forward, arriving, strict=True) if value is None
                    )
                    stack += ((each, *self._origin(each, register)) for each in asked)
                elif len(set(known)) == 1:
                    state.entering[register] = known[0]
                else:
                    type_ = self._type_of(self._kernel.places[origin].cfg, register)
                    merge = state.entering[register] = self._graph.fresh(
                        Op.PHI, type_, (self._anchor(origin), *known)
                    )
                    state.ways_in = state.ways_in or [(each, origin) for each in state.forward]
                    self._kernel.sources[merge] = state.ways_in
                    if state.nesting is None:  # in another layout, the same edge may be a back edge
                        self._kernel.open_merges.add(merge)
        return states[block].entering[register]

    def _passed_on(self, block: int, register: str) -> int:
        found = self._leaving(block, register)
        return self.entering(block, register) if found is None else found

    def close(self) -> None:
        """Once every block is evaluated, gives the open merges their operands."""
        while self._open:
            merge, block, register = self._open.pop()
            state, fixed = self._states[block], [self._anchor(block)]
            sources: list[tuple[int, int | None]]
            if self._graph.ops[merge] is Op.RETURNED:
                if state.guard is not None:
                    fixed += [state.guard, self._at_end(block, register)]
                sources = [(each, None) for each in state.returns]
            else:
                if state.from_outside:
                    fixed.append(self._initial(self._kernel.places[block].cfg, register))
                sources = [
                    *((each, None) for each in state.callers),
                    *((each, block) for each in state.incoming),
                ]
            arriving = (
                self._at_end(each, register) if target is None else self._passed_on(each, register)
                for each, target in sources
            )
            self._graph.operands[merge] = (*fixed, *arriving)
            self._kernel.sources[merge] = sources
