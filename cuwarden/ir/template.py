"""What an instruction computes, with holes for what it reads. Statements of one form share a template."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from cuwarden.ir import sums
from cuwarden.ir.graph import Graph, Operands
from cuwarden.ir.ops import Op
from cuwarden.ir.simplify import BUILDERS, Builder
from cuwarden.ir.types import Type

Picker = Callable[[Any], Operands]


def picker(keys: Sequence[Any]) -> Picker:
    """Like `itemgetter`, but it gives a tuple however many keys there are."""
    if len(keys) > 1:
        return itemgetter(*keys)
    if keys:
        key = keys[0]
        return lambda items: (items[key],)
    return lambda _: ()


def _slot_picker(slots: Sequence[int]) -> Picker:
    """`picker` for a tuple, where a slice gives one item or none without a call into Python."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _sum(graph: Graph, _: Op, type_: Type, detail: Any, terms: Operands) -> int:
    """A whole sum in one step, so that its parts make no nodes of their own."""
    return sums.add(graph, type_, zip(terms, detail[1], strict=True), detail[0])


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    holes: tuple[Hashable, ...]
    """What fills each, in the order of `instantiate`'s inputs."""
    types: tuple[Type, ...]
    """Of the holes."""
    steps: tuple[tuple[Builder, Op, Type, Any, Picker], ...]
    results: Picker

    def instantiate(self, graph: Graph, inputs: Operands) -> Operands:
        if not self.steps:
            return self.results(inputs)
        key = self, inputs
        found = graph.instances.get(key)
        if found is None:
            slots = inputs
            for build, op, type_, detail, pick in self.steps:
                slots += (build(graph, op, type_, detail, pick(slots)),)
            found = graph.instances[key] = self.results(slots)
        return found


def template_of(graph: Graph, results: Sequence[int], first: int | None = None) -> Template:
    """From nodes whose leaves include holes. `first` is a hole that comes first, whether or not it is used."""
    recipes: dict[int, tuple[Builder, Any, Operands]] = {}
    pending = [*results, *([] if first is None else [first])]
    while pending:
        if (node := pending.pop()) not in recipes:
            op = graph.ops[node]
            recipes[node] = BUILDERS[op], graph.details[node], graph.operands[node]
            if op in (Op.ADD, Op.SCALE):
                constant, terms = sums.as_sum(graph, node)
                recipes[node] = (
                    _sum,
                    (constant, [each for _, each in terms]),
                    tuple(term for term, _ in terms),
                )
            pending += recipes[node][2]
    holes = sorted(
        (node for node in recipes if graph.ops[node] is Op.HOLE), key=lambda node: (node != first, node)
    )
    computed = sorted(recipes.keys() - holes)
    slots = {node: slot for slot, node in enumerate(holes + computed)}
    steps = tuple(
        (build, graph.ops[node], graph.types[node], detail, _slot_picker([slots[each] for each in operands]))
        for node in computed
        for build, detail, operands in [recipes[node]]
    )
    return Template(
        tuple(graph.details[each] for each in holes),
        tuple(graph.types[each] for each in holes),
        steps,
        _slot_picker([slots[each] for each in results]),
    )
