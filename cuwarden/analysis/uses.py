"""A kernel's inputs, in sets by what is done with them. The sets are those of `Dependence`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence

from cuwarden.analysis.dependence import Dependence, Read
from cuwarden.analysis.flow import Flow
from cuwarden.analysis.operations import DECLARED, FLOAT_OPS, float_type
from cuwarden.cfg.walks import reachable
from cuwarden.ir import sums
from cuwarden.ir.graph import signed
from cuwarden.ir.ops import ACCESSES, COMPARISONS, MERGES, THREAD_AXES, Op, Parameter
from cuwarden.ir.types import BF16, F16, F32, F64, Type, floating
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

_OWN_MEMORIES = (Space.SHARED, Space.LOCAL)
_MOVES = frozenset({*MERGES, Op.SELECT, Op.PACK, Op.EXTRACT})
_SUMS = frozenset({*MERGES, Op.ADD, Op.SCALE, Op.SELECT, Op.MIN, Op.MAX})


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def is_global(event: Event) -> bool:
    return event.op is Op.COPY or event.effect.space not in _OWN_MEMORIES


def _unextended(flow: Flow, node: int) -> int:
    return flow.inputs[node][0] if flow.graph.ops[node] is Op.EXTEND else node


def _lane(type_: Type) -> Type:
    return floating(type_.lane_bits, brain=type_ is floating(16, type_.lanes, brain=True))


class Uses:
    def __init__(self, dependence: Dependence) -> None:
        self._dependence, self._flow, self._graph = dependence, dependence.flow, dependence.graph
        flow, of, terms = self._flow, dependence.of, dependence.terms
        self.read = union(of[node] for node in flow.nodes_of(Op.PARAMETER, Op.LOOKUP))
        self.aligned = sum(1 << at for at, each in enumerate(dependence.inputs) if self._starts_pair(each))
        """The words at which a 64-bit value may start."""
        accesses = [each for each in flow.events_of(*ACCESSES) if each.address is not None]
        self.global_accesses = list(filter(is_global, accesses))
        self.in_global = union(of[each.address or 0] for each in self.global_accesses)
        self.in_shared = union(of[each.address or 0] for each in accesses if not is_global(each))
        self.pairs: dict[int, int] = {}
        """By the node of a global access, the low words of the 64-bit inputs that are terms of its address."""
        for event in self.global_accesses:
            parts = flow.inputs[event.node] if event.op is Op.COPY else flow.inputs[event.node][:1]
            both = union(terms[each] for each in parts)
            self.pairs[event.node] = both & both >> 1 & self.aligned
        self.shifts = union(
            terms[flow.inputs[node][1]] for node in flow.nodes_of(Op.SHIFT_LEFT, Op.SHIFT_RIGHT)
        )
        self.beside_data = union(
            terms[node] for node in flow.by_op[Op.ADD] if terms[node] & dependence.loaded
        )
        """What is added to a value from memory."""
        choices = [
            *(flow.inputs[node][1:] for node in flow.by_op[Op.SELECT]),
            *map(flow.inputs.__getitem__, flow.merges),
        ]
        self.alternatives = {frozenset(terms[each] & self.aligned for each in arms) for arms in choices}
        """For each choice between values, the terms of each that may be pointers."""
        self._find_products()
        self._find_floats()
        self._find_tests()
        self._find_widths()
        self.as_integer = (
            self.factors | self.compared_terms | union(terms[each.address or 0] for each in accesses)
        )

    def _starts_pair(self, source: object) -> bool:
        if isinstance(source, Parameter):
            return (
                not source.offset % 8
                and self._flow.kernel.parameter_sizes[source.number] >= source.offset + 8
            )
        return (
            isinstance(source, Read)
            and not source.word % 2
            and (source.node, source.word + 1) in self._dependence.bits
        )

    def _find_products(self) -> None:
        flow, dependence = self._flow, self._dependence
        of, terms = dependence.of, dependence.terms
        factors = [each for node in flow.by_op[Op.MULTIPLY] for each in flow.inputs[node]]
        self.factors = union(
            terms[each] & dependence.loaded if of[each] & dependence.varying else of[each] for each in factors
        )
        """Not `first` in `(first + i) * pitch`."""
        self.scaled = union(
            terms[each] for each in (*factors, *(flow.inputs[n][0] for n in flow.by_op[Op.SCALE]))
        )

    def _find_floats(self) -> None:
        flow, graph, terms = self._flow, self._graph, self._dependence.terms
        self.floats: dict[Type, int] = {}
        """By type, what float operations are given."""
        for node in flow.nodes_of(*FLOAT_OPS, *DECLARED, *COMPARISONS):
            type_ = (
                graph.details[node].floats_at[0] if graph.ops[node] is Op.CONVERT else float_type(graph, node)
            )
            if type_:
                self.floats[type_] = self.floats.get(type_, 0) | union(
                    map(terms.__getitem__, flow.inputs[node])
                )
        for node in (each for op in FLOAT_OPS for user in flow.by_op[op] for each in flow.inputs[user]):
            if (
                graph.ops[node] is Op.SCALE and graph.details[node] == 1 << 16
            ):  # a bfloat16 is a single's upper half
                self.floats[BF16] = (
                    self.floats.get(BF16, 0) | self._dependence.of[node] & self._dependence.loaded
                )
        for packed in [each for each in self.floats if each.lanes > 1]:
            self.floats[_lane(packed)] = self.floats.get(_lane(packed), 0) | self.floats.pop(packed)
        # Random halves also make moderate singles and doubles. The floats of an integer division have no inputs.
        used = (each for each in (F16, BF16, F64, F32) if self.floats.get(each))
        self.usual_float = F16 if flow.by_op[Op.TENSOR] else next(used, None)

    def float_type(self, bits: int) -> Type | None:
        """The high word of a double is also tested as a single, and the upper bfloat16 of a pair is used as one."""
        return next((each for each in (F64, BF16, F16, F32) if self.floats.get(each, 0) & bits), None)

    def made_as(self, node: int) -> Type | None:
        """The kind of float that a value is, by the operation that gave it."""
        graph, inputs = self._graph, self._flow.inputs
        for part in reachable([node], lambda each: inputs[each] if graph.ops[each] in _MOVES else ()):
            op = graph.ops[part]
            type_ = graph.details[part].floats_at[1] if op is Op.CONVERT else float_type(graph, part)
            if type_ and op not in COMPARISONS:
                return _lane(type_)
        return None

    def _find_tests(self) -> None:
        flow, graph, dependence = self._flow, self._graph, self._dependence
        of, terms, data = dependence.of, dependence.terms, dependence.loaded
        indices = dependence.threads | dependence.blocks
        self.compared = self.compared_terms = self.beside_index = self.bounding = 0
        self.bounding_axis = [0, 0, 0]
        self.ranged = union(terms[node] for node in flow.recurrences)
        """What is counted from, or compared in another way than for equality with a constant."""
        self.bounding_alone = 0
        self.bounding_products: list[int] = []
        """The factors of each, as in `i < rows * columns`."""
        self.alone = 0
        """What is compared with no index or data added to it."""
        self.with_indices = 0
        """Data that are compared with an index from memory, as the end of a row is."""
        for node in flow.nodes_of(Op.LESS, Op.EQUAL, Op.LESS_OR_TIED, Op.MIN, Op.MAX):
            is_test = graph.ops[node] not in (Op.MIN, Op.MAX)
            if is_test and graph.details[node].type.is_float:
                continue
            one, other = flow.inputs[node][:2]
            both = of[one] | of[other]
            self.compared |= both
            if graph.ops[node] is not Op.EQUAL or (graph.value(one) is None and graph.value(other) is None):
                self.ranged |= both
            self.compared_terms |= terms[one] | terms[other]
            self.with_indices |= both & data if is_test and both & data & self.in_global else 0
            for own, against in ((one, other), (other, one)):
                self.alone |= 0 if of[own] & (indices | data) else terms[own]
                if both & data:
                    continue
                if of[against] & indices and not of[own] & indices:
                    self._bounds(terms[own] or of[own], of[against])
                    if graph.ops[_unextended(flow, own)] is Op.MULTIPLY:
                        self.bounding_products.append(of[own] & dependence.parameters)
                    else:
                        self.bounding_alone |= terms[own] or of[own]
                elif of[own] & indices and not of[against] and is_test:  # as in `n - i > 0`
                    self._bounds(terms[own], of[own])
                elif of[own] & indices and (extent := self._remainder_of(own, indices)):
                    self._bounds(extent, of[own] | of[against])
                elif of[own] & indices:
                    self.beside_index |= terms[own]

    def _remainder_of(self, node: int, indices: int) -> int:
        """The inputs from which a sum takes all its indices away, as `n` in `n - blockIdx.x * 128`."""
        graph, of, terms = self._graph, self._dependence.of, self._dependence.terms
        parts = [
            (term, signed(factor, graph.bits(node)) > 0) for term, factor in sums.as_sum(graph, node).terms
        ]
        added = [term for term, is_added in parts if is_added]
        return 0 if any(of[each] & indices for each in added) else union(terms[each] for each in added)

    def _bounds(self, bound: int, index: int) -> None:
        self.bounding |= bound
        for axis, name in enumerate(THREAD_AXES):
            self.bounding_axis[axis] |= bound if index & self._dependence.bits[name] else 0

    def _is_high_word(self, node: int) -> bool:
        """Whether it is a sum that takes the carry or the high word of another."""
        graph = self._graph
        return graph.ops[node] is Op.ADD and any(
            (
                graph.ops[each] is Op.EXTRACT
                and graph.details[each] == 32
                and graph.ops[graph.operands[each][0]] in _SUMS
            )
            or (graph.ops[each] is Op.EXTEND and graph.ops[graph.operands[each][0]] is Op.CARRY)
            for each in graph.operands[node]
        )

    def _find_widths(self) -> None:
        flow, graph, dependence = self._flow, self._graph, self._dependence
        high = {node for node in flow.by_op[Op.ADD] if self._is_high_word(node)}
        high.update(flow.inputs[node][1] for node in flow.by_op[Op.PACK] if self._is_computed_with(node))
        high.update(each for node in flow.by_op[Op.LESS_OR_TIED] for each in flow.inputs[node][:2])

        def words(nodes: Iterable[int], through: frozenset[Op], stop: set[int]) -> Iterator[int]:
            def parts(node: int) -> Sequence[int]:
                return flow.inputs[node] if graph.ops[node] in through and node not in stop else ()

            return (node for node in reachable(nodes, parts) if node not in stop)

        def own(nodes: Iterable[int], bits: int) -> int:
            direct = (Op.PARAMETER, Op.LOAD, Op.EXTRACT)
            return union(
                dependence.terms[node]
                for node in nodes
                if graph.ops[node] in direct
                and graph.bits(node) == bits
                and (bits > 32 or _is_one(dependence.terms[node]))
            )

        arithmetic = self._operands_of_arithmetic
        self.high_words = own(words(high, _SUMS | {Op.MULTIPLY}, set()), 32) | own(arithmetic, 64)
        """Includes the words that are the upper half of a 64-bit integer."""
        # The sign of a 64-bit number is tested in its high word alone.
        ordered = (flow.inputs[node] for node in flow.by_op[Op.LESS] if flow.inputs[node][1] != graph.zero)
        numbers = [
            *(each for pair in ordered for each in pair),
            *(flow.inputs[n][0] for n in flow.by_op[Op.EXTEND]),
        ]
        self.narrow = own(words((each for each in numbers if graph.bits(each) == 32), _SUMS, high), 32)
        """The words that are 32-bit numbers by themselves."""

    def _is_computed_with(self, pack: int) -> bool:
        """Whether it joins two words into a number, and not into a vector that is stored."""
        return len(self._flow.inputs[pack]) == 2 and pack in self._operands_of_arithmetic

    @functools.cached_property
    def _operands_of_arithmetic(self) -> set[int]:
        flow = self._flow
        found = {
            each
            for node in flow.nodes_of(Op.ADD, Op.SCALE, Op.MULTIPLY, Op.LESS)
            for each in flow.inputs[node]
        }
        return found | {each.address or 0 for each in self.global_accesses}


def _is_one(mask: int) -> bool:
    return mask.bit_count() == 1
