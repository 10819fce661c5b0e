"""The values of a kernel that matter, and which each is computed from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from cuwarden.ir import sums
from cuwarden.ir.graph import Operands, signed
from cuwarden.ir.ops import EVENTS, MERGES, Op
from cuwarden.ssa.kernel import Event
from cuwarden.ssa.shape import Shape

_LEAVES = frozenset({Op.ARGUMENT, Op.PRIVATE, Op.RETURN_ADDRESS, Op.DESCRIPTOR, Op.BANK, Op.AFTER})
_BOOKKEEPING = (Op.SPILL, Op.STEERING)
_DESCRIPTOR = Op.DESCRIPTOR


class Flow:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.kernel, self.graph, self.live = shape, shape.kernel, shape.kernel.graph, shape.live
        ops, all_operands = self.graph.ops, self.graph.operands
        self.inputs: dict[int, Operands] = {node: all_operands[node] for node in self.live}
        """For each live node, the operands that are values: not its region, its order or its guard."""
        self.by_op: dict[Op, list[int]] = {op: [] for op in Op}
        by_op, inputs = self.by_op, self.inputs
        for node in self.live:
            by_op[ops[node]].append(node)
        self.merges = self.nodes_of(*MERGES)
        for op in EVENTS:
            for node in by_op[op]:
                operands = inputs[node]
                inputs[node] = operands[2:-1] if ops[operands[-1]] is _DESCRIPTOR else operands[2:]
        inputs.update({node: inputs[node][1:] for node in self.merges})
        inputs.update({node: inputs[node][:1] for node in by_op[Op.AWAITED]})
        inputs.update(dict.fromkeys(self.nodes_of(*_LEAVES), ()))
        self.events = [
            each for each in self.kernel.events if each.op not in _BOOKKEEPING and each.node in self.inputs
        ]
        """In the order of the code, without spills and reconvergence."""
        self._events_by_op: dict[Op, list[Event]] = {}
        for event in self.events:
            self._events_by_op.setdefault(event.op, []).append(event)

    def events_of(self, *ops: Op) -> list[Event]:
        present = [op for op in ops if op in self._events_by_op]
        if len(present) > 1:
            return [event for event in self.events if event.op in ops]
        return self._events_by_op[present[0]] if present else []

    def nodes_of(self, *ops: Op) -> list[int]:
        return sorted(chain.from_iterable(map(self.by_op.__getitem__, ops)))

    @cached_property
    def recurrences(self) -> frozenset[int]:
        """The merges that take a value which is computed after them, as those of a loop do."""
        return frozenset(node for node in self.merges if any(each >= node for each in self.inputs[node]))

    @cached_property
    def loops(self) -> int:
        cfgs = self.kernel.calls.functions.values()
        return sum(len(cfg.loops) for cfg in cfgs) if self.kernel.has_loops else 0

    def steps(self, node: int) -> Iterator[int]:
        """The constants that a counter goes up or down by, without their signs."""
        for each in self.inputs[node] if self.graph.ops[node] is Op.PHI else ():
            constant, terms = sums.as_sum(self.graph, each)
            if terms == ((node, 1),) and constant:
                yield abs(signed(constant, self.graph.bits(each)))

    def region_of(self, merge: int) -> int:
        """The number of the block at which a merge's ways meet."""
        return int(self.graph.details[self.graph.operands[merge][0]])
