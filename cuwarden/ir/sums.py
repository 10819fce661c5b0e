"""The normal form of integer sums: a constant, and terms that each have a factor. Sums wrap, so it is exact."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from cuwarden.ir.graph import Graph, signed
from cuwarden.ir.ops import Op
from cuwarden.ir.types import Type, integer

MOST_TERMS = 8
"""A longer sum keeps its parts whole, or a running total would cost the square of its length."""
_ADD, _SCALE, _CONSTANT, _MULTIPLY = Op.ADD, Op.SCALE, Op.CONSTANT, Op.MULTIPLY

Terms = dict[int, int]
"""Each node's factor."""


class Sum(NamedTuple):
    constant: int
    terms: tuple[tuple[int, int], ...]


def gather(graph: Graph, terms: Terms, node: int, factor: int) -> int:
    """Adds a multiple of a node to `terms`, and gives the constant that comes with it."""
    ops, constant = graph.ops, 0
    for part in graph.operands[node] if ops[node] is _ADD else (node,):
        op = ops[part]
        if op is _CONSTANT:
            constant = graph.details[part] * factor
        elif op is _SCALE:
            term = graph.operands[part][0]
            terms[term] = terms.get(term, 0) + graph.details[part] * factor
        else:
            terms[part] = terms.get(part, 0) + factor
    return constant


def as_sum(graph: Graph, node: int) -> Sum:
    terms: Terms = {}
    return Sum(gather(graph, terms, node, 1), tuple(terms.items()))


def add(graph: Graph, type_: Type, addends: Iterable[tuple[int, int]], constant: int = 0) -> int:
    """Of nodes times factors."""
    given, terms, total = list(addends), Terms(), constant
    for node, factor in given:
        total += gather(graph, terms, node, factor)
    if len(terms) > MOST_TERMS:
        terms, total = {}, constant
        for node, factor in given:
            if graph.ops[node] is _ADD and len(as_sum(graph, node).terms) > 1:
                terms[node] = terms.get(node, 0) + factor
            else:
                total += gather(graph, terms, node, factor)
    return from_terms(graph, type_, terms, total)


def from_terms(graph: Graph, type_: Type, terms: Terms, constant: int) -> int:
    mask, parts = (1 << type_.bits) - 1, []
    for term, factor in terms.items():
        factor &= mask
        if factor == 1:
            parts.append(term)
        elif factor:
            parts.append(graph.node(_SCALE, type_, factor, (term,)))
    if constant & mask or not parts:
        parts.append(graph.constant(constant, type_))
    if len(parts) == 1:
        return parts[0]
    parts.sort()
    return graph.node(_ADD, type_, None, tuple(parts))


def multiply(graph: Graph, type_: Type, left: int, right: int) -> int:
    if (factor := graph.value(right)) is not None:
        return add(graph, type_, [(left, factor)])
    if (factor := graph.value(left)) is not None:
        return add(graph, type_, [(right, factor)])
    return graph.node(_MULTIPLY, type_, None, (left, right) if left < right else (right, left))


def displaced(graph: Graph, node: int, offset: int) -> int:
    """An address plus a constant. Most accesses ask, so it leaves the other terms as they are."""
    if (found := graph.displacements.get(key := (node, offset))) is None:
        found = graph.displacements[key] = _displaced(graph, node, offset)
    return found


def _displaced(graph: Graph, node: int, offset: int) -> int:
    type_, value, parts = integer(graph.types[node].bits), graph.value, []
    for part in graph.operands[node] if graph.ops[node] is _ADD else (node,):
        if (constant := value(part)) is None:
            parts.append(part)
        else:
            offset += constant
    if offset % (1 << type_.bits) or not parts:
        parts.append(graph.constant(offset, type_))
        parts.sort()
    return parts[0] if len(parts) == 1 else graph.node(_ADD, type_, None, tuple(parts))


def split(graph: Graph, node: int) -> tuple[int, int]:
    """An address as a node and a signed constant."""
    for part in graph.operands[node] if graph.ops[node] is _ADD else (node,):
        if constant := graph.value(part):
            return displaced(graph, node, -constant), signed(constant, graph.types[node].bits)
    return node, 0
