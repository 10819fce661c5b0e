"""Which inputs each value comes from, word by word and load by load: finer than `provenance`, for choosing inputs.

In `p + 4 * (i + first)`, the value depends on `p`, `i` and `first`, and `p` is its only *term*: what is added in as it
is. Both are sets, kept as the bits of an integer. They guide guesses, and are not sound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cuwarden.analysis.flow import Flow
from cuwarden.analysis.provenance import Spread, bits_of
from cuwarden.analysis.solver import solve
from cuwarden.ir import sums
from cuwarden.ir.ops import (
    BLOCK_AXES,
    BLOCK_SIZES,
    GRID_SIZES,
    LANE,
    MERGES,
    THREAD_AXES,
    Op,
    Parameter,
    Variable,
)
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

_ADDITIVE = (
    *MERGES,
    Op.ADD,
    Op.MIN,
    Op.MAX,
    Op.EXTEND,
    Op.EXTRACT,
    Op.PACK,
    Op.PERMUTE,
    Op.RESULT,
    Op.WINDOW,
    Op.AWAITED,
)
"""Their operands' terms are theirs."""
_MOST_INDEXED = 64
"""Words of an array among the parameters that an index is taken to reach."""


class Read(NamedTuple):
    """A word of what a load or an atomic gave."""

    node: int
    word: int


Input = Parameter | Read | Variable | str
"""A string is the name of a special register."""


class Dependence:
    """The words of one parameter or load have consecutive bits. The lists are indexed by node."""

    def __init__(self, flow: Flow, parameter_at: Callable[[int], Parameter | None] = lambda _: None) -> None:
        """`parameter_at` says what lies at an offset of the constant bank that holds the parameters."""
        self.flow, self.graph = flow, flow.graph
        self.inputs: list[Input] = []
        self.bits: dict[Input, int] = {}
        self.threads, self.blocks = self._add(THREAD_AXES), self._add(BLOCK_AXES)
        self.block_sizes, self.grid_sizes = self._add(BLOCK_SIZES), self._add(GRID_SIZES)
        self.bits[LANE] = self.bits[THREAD_AXES[0]]
        sizes = flow.kernel.parameter_sizes
        self.parameters = self._add(Parameter(each, at) for each in sizes for at in range(0, sizes[each], 4))
        own = {node: self.bits.get(self.graph.details[node], 0) for node in flow.by_op[Op.SPECIAL]}
        for node in flow.by_op[Op.PARAMETER]:
            own[node] = self.of_parameter(self.graph.details[node], self.graph.bits(node) // 8)
        self.indexed: dict[Parameter, int] = {}
        """Where an array starts among the parameters that is indexed at run time, with the bits of its words."""
        for node in flow.by_op[Op.LOOKUP]:
            first = parameter_at(sums.split(self.graph, flow.inputs[node][0])[1])
            if first and self.graph.details[node] == 0:
                own[node] = self.of_parameter(first, self.graph.bits(node) // 8)
                self.indexed[first] = self.of_parameter(first, 4 * _MOST_INDEXED)
        looked_up = {
            node: [*map(Variable, flow.kernel.reads.get(node, ()))] for node in flow.by_op[Op.LOOKUP]
        }
        self.constants = self._add(dict.fromkeys(each for some in looked_up.values() for each in some))
        """The variables in constant memory."""
        own.update(
            (node, sum({self.bits[each] for each in some})) for node, some in looked_up.items() if some
        )
        self.loaded = 0
        for event in flow.events_of(Op.LOAD, Op.ATOMIC):
            if event.node not in own:
                words = range(-(-(event.effect.width or 4) // 4))
                own[event.node] = self._add(Read(event.node, word) for word in words)
                self.loaded |= own[event.node]
        self.varying = self.threads | self.blocks | self.loaded
        """The inputs in which two threads of a launch may differ."""
        self._own = own
        takes_from = self._takes_from()
        self.of = solve(Spread(flow, own, takes_from))
        self.terms = solve(Spread(flow, own, self._additive(takes_from)))

    def _add(self, inputs: Iterable[Input]) -> int:
        first = len(self.inputs)
        self.inputs += inputs
        self.bits.update((self.inputs[at], 1 << at) for at in range(first, len(self.inputs)))
        return (1 << len(self.inputs)) - (1 << first)

    def of_parameter(self, first: Parameter, size: int = 4) -> int:
        places = range(first.offset - first.offset % 4, first.offset + size, 4)
        return sum(self.bits.get(Parameter(first.number, at), 0) for at in places)

    def of_read(self, node: int) -> int:
        """What a load gave, without what may have been stored there."""
        return self._own.get(node, 0)

    def named(self, mask: int) -> Iterator[Input]:
        return (self.inputs[at] for at in bits_of(mask))

    def _takes_from(self) -> dict[int, Sequence[int]]:
        flow, graph = self.flow, self.graph
        found: dict[int, Sequence[int]] = {
            **flow.inputs,
            **dict.fromkeys(flow.nodes_of(Op.LOAD, Op.ATOMIC), ()),
        }
        found.update(self._stored())
        for node in flow.by_op[Op.EXTRACT]:
            (whole,), start = flow.inputs[node], graph.details[node]
            if graph.ops[whole] is Op.LOAD and not found[whole]:
                words = range(start // 32, -(-(start + graph.bits(node)) // 32))
                self._own[node], found[node] = sum(self.bits.get(Read(whole, each), 0) for each in words), ()
        return found

    def _stored(self) -> Iterator[tuple[int, Sequence[int]]]:
        """What a load may find in the thread's or block's own memory: what the likeliest earlier store put there."""
        by_address, staged = dict[int, Sequence[int]](), dict[tuple[int, int], list[int]]()
        for event in self.flow.events_of(Op.LOAD, Op.STORE):
            if event.address is None or event.effect.space is Space.GLOBAL:
                continue
            shared = event.effect.space is Space.SHARED
            width, offset = event.effect.width or 0, _constant_term(self.flow, event)
            if event.op is Op.STORE and shared:
                staged.setdefault((width, offset), []).extend(self.flow.inputs[event.node][1:])
            elif event.op is Op.STORE:
                by_address[event.address] = self.flow.inputs[event.node][1:]
            elif shared:
                nearest = max((key for key in staged if key[0] == width and key[1] <= offset), default=None)
                yield event.node, [each for each in staged[nearest] if each < event.node] if nearest else ()
            elif event.address in by_address:
                self._own[event.node] = 0
                yield event.node, [each for each in by_address[event.address] if each < event.node]

    def _additive(self, takes_from: dict[int, Sequence[int]]) -> dict[int, Sequence[int]]:
        flow, graph = self.flow, self.graph
        found = {node: takes_from[node] for node in flow.nodes_of(*_ADDITIVE, Op.LOAD, Op.FLOAT_NEGATE)}
        found.update((node, flow.inputs[node][1:]) for node in flow.by_op[Op.SELECT])
        found.update((node, flow.inputs[node][:1]) for node in flow.nodes_of(Op.WARP, Op.STEERING))
        for node in flow.by_op[
            Op.SCALE
        ]:  # a difference, or the high word of a pair that could not be rejoined
            if graph.details[node] in ((1 << graph.bits(node)) - 1, 1 << 32):
                found[node] = flow.inputs[node]
        return found


def _constant_term(flow: Flow, event: Event) -> int:
    return 0 if event.address is None else sums.as_sum(flow.graph, event.address).constant
