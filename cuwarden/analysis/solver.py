"""Sparse forward dataflow: a fact for each value, from the facts of the values that it depends on.

Nodes are numbered so that operands come first, and one sweep settles code without loops. A merge that leads back to
itself starts from `initial`, and is joined and widened until nothing changes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, Protocol, TypeVar

from cuwarden.cfg import dataflow
from cuwarden.cfg.walks import reachable
from cuwarden.ir.graph import Graph, Operands

Fact = TypeVar("Fact")

_EXACT_ROUNDS = 3
"""How often a merge may grow before it is widened."""


class Values(Protocol):
    """What is solved over: a kernel's `Flow`, or a part of one."""

    graph: Graph
    live: list[int]
    inputs: dict[int, Operands]
    merges: list[int]


class Lattice(ABC, Generic[Fact]):
    initial: Fact
    """Of a value that is not reached yet. Joining it changes nothing."""

    def __init__(self, flow: Values) -> None:
        self.flow, self.graph = flow, flow.graph

    def depends_on(self, node: int) -> Sequence[int]:
        """All the nodes whose facts `transfer` reads. Only a merge may name a later one."""
        return self.flow.inputs[node]

    @abstractmethod
    def transfer(self, node: int, facts: list[Fact]) -> Fact: ...

    @abstractmethod
    def join(self, one: Fact, other: Fact) -> Fact: ...

    def sweep(self, facts: list[Fact], recurrences: Collection[int]) -> bool:
        """Passes over all that is live. Gives whether that has settled the merges that lead back to themselves."""
        transfer = self.transfer
        for node in self.flow.live:
            facts[node] = transfer(node, facts)
        return not recurrences

    def widen(self, node: int, old: Fact, new: Fact) -> Fact:
        """A fact at least as large as `new` that can grow only a few more times. A finite lattice needs none."""
        return new


def solve(lattice: Lattice[Fact]) -> list[Fact]:
    """Indexed by node. Those that are not live keep `initial`."""
    flow, transfer = lattice.flow, lattice.transfer
    facts = [lattice.initial] * len(flow.graph)
    rounds = {node: 0 for node in flow.merges if max(lattice.depends_on(node), default=-1) >= node}
    if lattice.sweep(facts, rounds):
        return facts
    users: dict[int, list[int]] = {}
    for node in flow.live:
        for operand in lattice.depends_on(node):
            users.setdefault(operand, []).append(node)

    def update(node: int) -> Sequence[int]:
        old, new = facts[node], transfer(node, facts)
        if node in rounds:
            new = lattice.join(old, new)
            rounds[node] += new != old
            new = lattice.widen(node, old, new) if rounds[node] > _EXACT_ROUNDS and new != old else new
        facts[node] = new
        return users.get(node, ()) if new != old else ()

    dataflow.solve(sorted(reachable(rounds, lambda node: users.get(node, ()))), update)
    return facts
