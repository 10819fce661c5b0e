"""The products that an address is made of, and which of them wrap at 32 bits.

In `x[(size_t)row * n + col * 8]`, `row * n` is computed in 64 bits, and `col * 8` in 32 before it is extended.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cuwarden.analysis.facts import Facts
from cuwarden.analysis.flow import Flow
from cuwarden.analysis.provenance import parameter_of
from cuwarden.analysis.solver import Lattice
from cuwarden.cfg.walks import reachable
from cuwarden.ir.graph import signed
from cuwarden.ir.ops import MERGES, Op, Purpose

_MOST_PRODUCTS, _MOST_FACTORS = 48, 6
_WORD = 1 << 32
_PASSING = (*MERGES, Op.ADD, Op.WINDOW, Op.MIN, Op.MAX)
_PRODUCTS = (Op.SCALE, Op.MULTIPLY)

Products = dict[tuple[int, ...], int]
"""For each product, its factors in order, and the largest constant that it is multiplied by.

A factor is the set of sources that it comes from, as in `Facts.origins`.
"""


class Widths(NamedTuple):
    every: Products
    narrow: Products
    """Those that were extended from 32 bits."""
    doubtful: Products
    """Those of a pointer whose two words could not be rejoined."""
    low_word: Products
    """For the high word of a 64-bit value, all that value's products. The other fields are then the value's too."""


_NOTHING = Widths({}, {}, {}, {})


def _merged(groups: Iterable[Products]) -> Products:
    found: Products = {}
    for factors, constant in itertools.chain.from_iterable(each.items() for each in groups):
        if factors in found or len(found) < _MOST_PRODUCTS:
            found[factors] = max(constant, found.get(factors, 0))
    return found


def joined(facts: Iterable[Widths]) -> Widths:
    return Widths(*map(_merged, zip(_NOTHING, *facts, strict=True)))


def _times(left: Products, right: Products) -> Products:
    pairs = itertools.product(left.items(), right.items())
    return _merged(
        {tuple(sorted(one + other)): min(size * scale, _WORD)}
        for (one, size), (other, scale) in pairs
        if len(one + other) <= _MOST_FACTORS
    )


class WidthAnalysis(Lattice[Widths]):
    flow: Flow
    initial = _NOTHING

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts.flow)
        self._origins, self._sources = facts.origins, facts.sources
        addresses = (each.address for each in facts.flow.events if each.address is not None)
        self._needed = set(reachable(addresses, facts.value_inputs.__getitem__))

    def depends_on(self, node: int) -> Sequence[int]:
        """What a loop multiplies its values by does not count, so a recurrence has the products of its start."""
        return [each for each in self.flow.inputs[node] if each < node or node not in self.flow.recurrences]

    def transfer(self, node: int, facts: list[Widths]) -> Widths:
        if node not in self._needed:
            return _NOTHING
        graph, inputs = self.graph, [facts[each] for each in self.depends_on(node)]
        op, detail, bits = graph.ops[node], graph.details[node], graph.bits(node)
        if op is Op.CONSTANT or op is Op.UNDEFINED or bits < 32:
            return _NOTHING
        if op is Op.ADD and any(self._is_high_word(each) for each in self.flow.inputs[node]):
            total = joined(inputs)
            return Widths(total.every, {}, total.every, {})
        if op is Op.ADD and (spread := self._in_several_words(node, facts)):
            total = joined(inputs)
            narrow = {factors: each for factors, each in total.narrow.items() if factors not in spread}
            return total._replace(narrow=narrow, doubtful=_merged((total.doubtful, spread)))
        if op in _PASSING or op is Op.SELECT or getattr(detail, "purpose", None) is Purpose.FORWARDING:
            return inputs[0] if len(inputs) == 1 else joined(inputs)
        if op is Op.SCALE:  # a product that is subtracted belongs to a remainder, which is small
            factor = signed(detail, bits)
            scaled = _times(inputs[0].every, {(): factor}) if 0 < factor < _WORD else {}
            return inputs[0]._replace(every=scaled, low_word={})
        if op is Op.MULTIPLY:
            return joined(inputs)._replace(every=_times(inputs[0].every, inputs[1].every), low_word={})
        if op is Op.EXTEND and bits == 64 and graph.bits(self.flow.inputs[node][0]) == 32:
            return Widths(inputs[0].every, inputs[0].every, {}, {})
        if op is Op.EXTRACT and not detail:
            return inputs[0]
        if op is Op.EXTRACT and detail == 32 and graph.ops[self.flow.inputs[node][0]] is not Op.LOAD:
            return inputs[0]._replace(every=self._factor(node), low_word=inputs[0].every)
        if op is Op.PACK and bits == 64 and len(inputs) == 2:
            low, high = inputs
            return (
                high._replace(every=high.low_word, low_word={})
                if high.low_word
                else low._replace(doubtful=low.every)
            )
        return Widths(self._factor(node), {}, {}, {})

    def _is_high_word(self, node: int) -> bool:
        return self.graph.ops[node] is Op.SCALE and not self.graph.details[node] % _WORD

    def _in_several_words(self, node: int, facts: list[Widths]) -> Products:
        """The products whose high words are multiplied into a sum. Their low words are extended, and lose nothing."""
        ops, inputs = self.graph.ops, self.flow.inputs
        terms = [each for each in inputs[node] if ops[each] in _PRODUCTS]
        parts = reachable(terms, lambda each: inputs[each] if ops[each] in _PRODUCTS else ())
        return _merged(facts[each].low_word for each in parts)

    def _factor(self, node: int) -> Products:
        source = (
            self.graph.details[node] if self.graph.ops[node] is Op.SPECIAL else parameter_of(self.flow, node)
        )
        origins = self._sources.bit(source) if source else self._origins[node]
        return {(origins,): 1} if origins else {}

    def join(self, one: Widths, other: Widths) -> Widths:
        return joined((one, other))
