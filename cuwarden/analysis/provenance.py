"""Where values come from. It survives unrolling, if-conversion and inlining, so the rules can rest on it.

For `y[blockIdx.x * n + threadIdx.x]`, the address's *origins* are `y`, `n` and the two indices, and its *pointers* are
`y` alone. Both are sets, kept as the bits of an integer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING

from cuwarden.analysis.solver import Lattice, solve
from cuwarden.ir.ops import BLOCK_AXES, LANE, MERGES, THREAD_AXES, Op, Parameter, Variable

if TYPE_CHECKING:
    from cuwarden.analysis.flow import Flow

POSITIONS = frozenset({*THREAD_AXES, *BLOCK_AXES, LANE})
_FROM_MEMORY = (Op.LOAD, Op.ATOMIC, Op.LOOKUP, Op.TENSOR, Op.CALL)
_MOST_SWEEPS = 4
_READS = (Op.LOAD, Op.ATOMIC)
_KEEP_POINTERS = (*MERGES, Op.ADD, Op.EXTRACT, Op.WINDOW, Op.FIELD, Op.FILLED, Op.RESULT)


class Loaded(Enum):
    DATA = "data"


DATA = Loaded.DATA
"""The source of whatever is read from memory."""
DATA_BIT = 1

Source = Parameter | Variable | Loaded | str
"""A string is the name of a special register."""


class Sources:
    """Gives each source a bit. Two builds that share one can compare their sets."""

    def __init__(self) -> None:
        self._bits: dict[Source, int] = {DATA: DATA_BIT}
        self.parameters = 0
        """The bits of all the parameters."""

    def bit(self, source: Source) -> int:
        found = self._bits.setdefault(source, 1 << len(self._bits))
        self.parameters |= found if isinstance(source, Parameter) else 0
        return found

    def named(self, mask: int) -> list[Source]:
        return [source for source, bit in self._bits.items() if mask & bit]


def bits_of(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def parameter_of(flow: Flow, node: int) -> Parameter | None:
    """Which parameter a node is or is a word of. Only in a struct does the place within it count."""
    op, detail = flow.graph.ops[node], flow.graph.details[node]
    if op is Op.PARAMETER_ADDRESS:
        return Parameter(detail, 0)
    if op is not Op.PARAMETER:
        return None
    return detail if flow.kernel.parameter_sizes[detail.number] > 8 else Parameter(detail.number, 0)


class Spread(Lattice[int]):
    """A node has its own bits, and those of the nodes that it takes them from."""

    initial = 0

    def __init__(
        self,
        flow: Flow,
        own: Mapping[int, int],
        takes_from: Mapping[int, Sequence[int]],
        otherwise: Sequence[Sequence[int]] = (),
    ) -> None:
        """`otherwise` is for the nodes that `takes_from` leaves out."""
        super().__init__(flow)
        self._own, self._takes_from = own, list(otherwise) or [()] * len(flow.graph)
        for node, operands in takes_from.items():
            self._takes_from[node] = operands

    def depends_on(self, node: int) -> Sequence[int]:
        return self._takes_from[node]

    def transfer(self, node: int, facts: list[int]) -> int:
        mask = self._own.get(node, 0)
        for each in self._takes_from[node]:
            mask |= facts[each]
        return mask

    def sweep(self, facts: list[int], recurrences: Collection[int]) -> bool:
        """Without a call for each node, a pass is so quick that a few cost less than the solver's list of users."""
        for node, mask in self._own.items():
            facts[node] = mask
        takes_from = self._takes_from
        for _ in range(_MOST_SWEEPS):
            for node in self.flow.live:
                for each in takes_from[node]:
                    facts[node] |= facts[each]
            if all(self.transfer(node, facts) | facts[node] == facts[node] for node in recurrences):
                return True
        return False

    def join(self, one: int, other: int) -> int:
        return one | other


def value_inputs(flow: Flow) -> list[Sequence[int]]:
    """By node. What is loaded does not depend on where from."""
    found: list[Sequence[int]] = list(map(flow.inputs.get, range(len(flow.graph)), itertools.repeat(())))
    for node in flow.nodes_of(*_READS):
        found[node] = ()
    return found


def _parameters(flow: Flow, sources: Sources, chosen: Callable[[int, Parameter], bool]) -> dict[int, int]:
    found = ((node, parameter_of(flow, node)) for node in flow.nodes_of(Op.PARAMETER, Op.PARAMETER_ADDRESS))
    return {node: sources.bit(each) for node, each in found if each and chosen(node, each)}


def own_sources(flow: Flow, sources: Sources) -> dict[int, int]:
    details = flow.graph.details
    return {
        **dict.fromkeys(flow.nodes_of(*_FROM_MEMORY), DATA_BIT),
        **_parameters(flow, sources, lambda *_: True),
        **{node: sources.bit(details[node]) for node in flow.by_op[Op.SPECIAL] if details[node] in POSITIONS},
    }


def origins(flow: Flow, sources: Sources, values: Sequence[Sequence[int]]) -> list[int]:
    """The parameters, thread positions and data that a value is computed from, whatever picks among them."""
    # A choice between predicates is a connective, so there the condition counts.
    choices = (node for node in flow.by_op[Op.SELECT] if flow.graph.bits(node) > 1)
    takes_from = {node: flow.inputs[node][1:] for node in choices}
    return solve(Spread(flow, own_sources(flow, sources), takes_from, values))


def pointers(flow: Flow, sources: Sources) -> list[int]:
    """The pointer parameters and variables that an address is an offset from."""
    graph, inputs, sizes = flow.graph, flow.inputs, flow.kernel.parameter_sizes
    own = _parameters(flow, sources, lambda _, each: sizes[each.number] >= 8 and not each.offset % 8)
    own.update((node, sources.bit(Variable(graph.details[node].name))) for node in flow.by_op[Op.ADDRESS])
    takes_from: dict[int, Sequence[int]] = {node: inputs[node] for node in flow.nodes_of(*_KEEP_POINTERS)}
    takes_from.update((node, inputs[node][1:]) for node in flow.by_op[Op.SELECT])
    takes_from.update((node, inputs[node][:1]) for node in flow.by_op[Op.PACK])
    # A pointer that could not be rejoined is the sum of its extended low word and its shifted high one.
    extended = (node for node in flow.by_op[Op.EXTEND] if not graph.details[node])
    takes_from.update(
        (node, inputs[node]) for node in extended if graph.ops[inputs[node][0]] is not Op.PARAMETER
    )
    return solve(Spread(flow, own, takes_from))
