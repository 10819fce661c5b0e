"""Decides whether two kernels' value graphs compute the same.

Regions are numbered in the order that a walk from the entry meets them, so equal numbers stand for the same
point of a run. The merges of loops and calls at one point start out alike and are told apart until nothing more
splits; what is then alike is equal in every run, by induction over its steps. The kernels are equivalent if each
region has alike events and conditions, and the data that they can reach is equal.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cuwarden.cfg.walks import reachable
from cuwarden.diff.proof.partition import refine
from cuwarden.ir.ops import COMMUTATIVE, EVENTS, MERGES, Op
from cuwarden.ssa.kernel import KernelIr
from cuwarden.ssa.shape import Shape

_REGION = Op.REGION


@dataclass(slots=True)
class _Joint:
    """The live nodes of both sides, one after the other."""

    ordered: bool
    classes: list[int] = field(default_factory=list)
    operands: list[tuple[int, ...]] = field(default_factory=list)
    """Empty for a node that depends on no open merge, since its class is final."""
    commutative: set[int] = field(default_factory=set)
    merges: list[int] = field(default_factory=list)
    """The open ones, whose operands may come after them."""
    _labels: dict[Hashable, int] = field(default_factory=dict)

    def enter(self, shape: Shape, nodes: Sequence[int]) -> list[int] | None:
        """Gives each node's place. Its class is that which it has if all open merges at one point are equal.

        None as soon as the second side has a node that is like none of the first.
        """
        graph, classes, labels, is_second = shape.kernel.graph, self.classes, self._labels, bool(self.classes)
        places, ops, types, details = [-1] * len(graph), graph.ops, graph.types, graph.details
        merges, is_open = list[tuple[int, tuple[int, ...]]](), bytearray(len(graph))
        for place, node in enumerate(nodes, len(classes)):
            op, detail, operands = ops[node], details[node], graph.operands[node]
            if op in MERGES:
                ways, operands = shape.merge_operands(node)
                detail = ways, len(operands)
                if node in shape.kernel.open_merges:
                    merges.append((place, operands))
                    is_open[node], operands = True, operands[:1]
            elif op is _REGION:
                detail = shape.number_of(node)
            elif not self.ordered and op in EVENTS:
                operands = operands[1:]
            found = [classes[places[each]] for each in operands]
            if op in COMMUTATIVE:
                found.sort()
            label = op, types[node], detail, *found
            if is_second and label not in labels:
                return None
            places[node] = place
            classes.append(labels.setdefault(label, len(labels)))
            if merges and any(map(is_open.__getitem__, operands)):
                is_open[node] = True
                self.commutative.update([place] if op in COMMUTATIVE else ())
            self.operands.append(tuple([places[each] for each in operands]) if is_open[node] else ())
        for place, operands in merges:
            self.operands[place] = tuple([places[each] for each in operands])
            self.merges.append(place)
        return places

    def settle(self) -> None:
        """Tells the merges apart. Nothing can be entered after this."""
        self._labels.clear()
        if self.merges:
            refine(self.classes, self.operands, self.commutative, self.merges)

    def signature(self, shape: Shape, places: list[int]) -> object:
        classes, regions = self.classes, shape.kernel.regions
        events = [
            sorted([classes[places[each.node]] for each in regions[head].events]) for head in shape.order
        ]
        conditions = [None if each is None else classes[places[each]] for each in shape.conditions]
        return conditions, events if self.ordered else sorted(itertools.chain.from_iterable(events))


def _operations(shape: Shape) -> set[tuple[Op, Hashable]]:
    """Most pairs that differ show it in these, which cost far less than their classes."""
    graph, live = shape.kernel.graph, shape.live
    found = set(zip(map(graph.ops.__getitem__, live), map(graph.details.__getitem__, live), strict=True))
    return {each for each in found if each[0] is not _REGION}


def congruent(base: Shape, head: Shape, ordered: bool = True) -> bool:
    """Unless `ordered`, it does not matter where or in which order events happen."""
    if base.outline != head.outline or _operations(base) != _operations(head):
        return False
    joint = _Joint(ordered)
    old, new = joint.enter(base, base.live), joint.enter(head, head.live)
    if old is None or new is None or joint.signature(base, old) != joint.signature(head, new):
        return False
    joint.settle()
    return joint.signature(base, old) == joint.signature(head, new)


def congruent_throughout(base: Shape, head: Shape) -> bool:
    """Whether each instruction gives alike values on both sides, even those that no result seems to depend on."""
    joint, found = _Joint(True), []
    for shape in (base, head):
        results = [node for block in shape.kernel.results.values() for nodes in block for node in nodes]
        if (places := joint.enter(shape, shape.needed_by(results))) is None:
            return False
        found.append([places[each] for each in results])
    joint.settle()
    return [joint.classes[each] for each in found[0]] == [joint.classes[each] for each in found[1]]


def reached_data(kernel: KernelIr, nodes: Iterable[int]) -> dict[str, bool]:
    """The variables that nodes may read, each with whether one of them names it for certain."""
    found: dict[str, bool] = {}
    for node in nodes:
        found.update(dict.fromkeys(kernel.reads.get(node, ()), True))
        for name in kernel.windows.get(node, ()):
            found.setdefault(name, False)
    return found


def changed_data(base: KernelIr, head: KernelIr, old: dict[str, bool], new: dict[str, bool]) -> Iterator[str]:
    yield from (name for name in old if name in new and base.data.get(name) != head.data.get(name))


def misaligned(base: KernelIr, head: KernelIr) -> Iterator[str]:
    """The variables that moved, so that one build has them less aligned than an access through their address needs."""
    moved = {
        name: min(alignment, head.alignments[name])
        for name, alignment in base.alignments.items()
        if head.alignments.get(name, alignment) != alignment
    }
    graph = head.graph

    def sources(node: int) -> Sequence[int]:
        return () if graph.ops[node] in EVENTS or graph.ops[node] is Op.LOOKUP else graph.operands[node]

    for alignment in sorted(set(moved.values())):
        wider = (each.address for each in head.events if (each.effect.width or 0) > alignment)
        for node in reachable((each for each in wider if each is not None), sources):
            if graph.ops[node] is Op.ADDRESS and moved.get(graph.details[node].name) == alignment:
                yield graph.details[node].name


def same_windows(base: KernelIr, head: KernelIr, old: Iterable[int], new: Iterable[int]) -> bool:
    """Whether reads at unbounded indices find the same variable wherever both builds have one."""
    before, after = (
        {kernel.graph.details[node]: kernel.windows[node] for node in nodes if node in kernel.windows}
        for kernel, nodes in ((base, old), (head, new))
    )
    for anchor in before.keys() & after.keys():
        spans = sorted(
            {
                (start, start + (kernel.data[name].size or 0), name)
                for kernel, window in ((base, before[anchor]), (head, after[anchor]))
                for name, start in window.items()
            }
        )
        overlapping = any(one[1] > other[0] for one, other in itertools.pairwise(spans))
        if before[anchor] != after[anchor] and (
            overlapping or len({name for *_, name in spans}) < len(spans)
        ):
            return False
    return True
