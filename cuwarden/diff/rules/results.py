"""Rules on what a kernel gives back: nothing at all, or only the last term of a sum."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

from cuwarden.analysis.operations import Name, float_width, operation
from cuwarden.analysis.provenance import DATA_BIT
from cuwarden.cfg.walks import reachable
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.side import Side
from cuwarden.findings import observations as seen
from cuwarden.findings.finding import Severity
from cuwarden.findings.observations import Fold
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir import sums
from cuwarden.ir.ops import EVENTS, Op, Operation, Parameter
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

rules = RuleSet[CodeChange]()

_FOLDS: dict[Name, Fold] = {
    **dict.fromkeys((Operation.ADD, Operation.MULTIPLY_ADD, Operation.TENSOR_MULTIPLY), Fold.SUM),
    **dict.fromkeys((Operation.MIN, Operation.MAX, Operation.MIN_OR_MAX), Fold.EXTREME),
}
_MAY_FOLD = (Op.ADD, Op.MIN, Op.MAX, Op.FLOAT_ADD, Op.FLOAT_MIN, Op.FLOAT_MAX, Op.TENSOR, Op.INTRINSIC)
_CARRIERS = (
    *(Op.EXTRACT, Op.PACK, Op.AWAITED, Op.RESULT, Op.SELECT, Op.PHI, Op.EXTEND, Op.SIGN_FILL, Op.CONVERT),
    *(Op.FLOAT_NEGATE, Op.GROUP, Op.PERMUTE),
)
"""They pass a sum on without adding to it."""
_PASSING = frozenset((*_CARRIERS, Op.SCALE, Op.AND, Op.SHIFT_RIGHT))
"""With the last three, a narrow value is taken out of a packed word."""
_LONG_SUM = 4
_SEARCHED = 200  # nodes back from a store


@rules.rule("kernel-emptied", Severity.ERROR)
def kernel_emptied(change: CodeChange) -> Iterator[Hit]:
    """The kernel no longer writes any result. The usual cause is an architecture guard (`#if __CUDA_ARCH__`) that
    compiles its body out. Every figure improves."""
    if change.emptied:
        yield hit(
            seen.KernelEmptied(),
            change.base.evidence(change.base.events_of(Op.STORE, Op.ATOMIC, Op.COPY)),
        )


def _fold(side: Side, node: int) -> Fold | None:
    """What an operation makes of values if it is repeated. Counters and addresses do not count."""
    name = _FOLDS.get(operation(side.graph, node))
    return name if name and (side.origins[node] & DATA_BIT or float_width(side.graph, node)) else None


def _builds_on_itself(side: Side, fold: int, cycle: set[int]) -> bool:
    """A register that is written under a predicate also comes round a loop, but only as an arm of a select."""
    graph, pending, visited = side.graph, [fold], {fold}
    while pending:
        for node in cycle.intersection(side.value_inputs[pending.pop()]) - visited:
            if graph.ops[node] is Op.PHI and node in side.flow.recurrences:
                return True
            visited.add(node)
            pending += [node] * (graph.ops[node] not in (Op.SELECT, Op.PHI))
    return False


def _takes_in_values(side: Side, fold: int, cycle: set[int]) -> bool:
    """A counter may start from loaded data, as over a sparse row, but it adds none.

    For a counter that is converted to a float, the compiler may keep a float and add 1 to it.
    """
    graph, added = side.graph, [each for each in side.value_inputs[fold] if each not in cycle]
    if graph.ops[fold] is Op.FLOAT_ADD:
        return not added or any(graph.value(each) is None for each in added)
    return graph.ops[fold] is not Op.ADD or any(side.origins[each] & DATA_BIT for each in added)


def _accumulators(side: Side) -> dict[Fold, list[list[int]]]:
    """The operations of each value that comes round a loop through a fold."""
    found: dict[Fold, list[list[int]]] = {}
    for cycle in side.cycles:
        folds: dict[Fold, list[int]] = {}
        for node in sorted(cycle):
            if (name := _fold(side, node)) and _takes_in_values(side, node, cycle):
                folds.setdefault(name, []).append(node)
        for name, operations in folds.items():
            if _builds_on_itself(side, operations[0], cycle):
                found.setdefault(name, []).append(operations)
    return found


def _carried_data(side: Side) -> int:
    """How many values come round a loop through arithmetic of any kind, however the compiler spells it."""
    graph, data = side.graph, DATA_BIT
    return sum(
        any(
            graph.ops[node] not in _CARRIERS and (side.origins[node] & data or float_width(graph, node))
            for node in cycle
        )
        for cycle in side.cycles
    )


def _terms(side: Side, name: Fold) -> list[int]:
    """For each node, how many values a fold has gathered into it without a loop."""
    graph, counts = side.graph, [0] * len(side.graph.ops)
    folds = {node for node in side.flow.nodes_of(*_MAY_FOLD) if _fold(side, node) == name}
    for node in side.flow.nodes_of(*_MAY_FOLD, *_CARRIERS) if folds else ():
        operands = [each for each in side.value_inputs[node] if each < node]
        if node in folds:
            gathered = sum(counts[each] or bool(side.origins[each] & DATA_BIT) for each in operands)
            counts[node] = min(
                max(map(counts.__getitem__, operands), default=0) + 1
                if graph.ops[node] is Op.TENSOR
                else gathered,
                1 << 20,
            )
        elif graph.ops[node] in _CARRIERS:
            counts[node] = max(map(counts.__getitem__, operands), default=0)
    return counts


def _longest_outside_loops(side: Side, name: Fold) -> int:
    return max(
        (
            count
            for node, count in enumerate(_terms(side, name))
            if count
            and not ((site := side.kernel.site(node)) and side.loop_depth(site) and side.looping[node])
        ),
        default=0,
    )


def _updates(side: Side, store: Event, stand_ins: Collection[int] = ()) -> int | None:
    """The fold by which a store writes back what was loaded from its own address, as in `y[i] += x`.

    `stand_ins` are other addresses that count as its own.
    """
    own = {store.address, *stand_ins}
    ops, nearest_first = side.graph.ops, [(each, -1) for each in side.inputs[store.node][1:]]
    visited = set[tuple[int, bool]]()
    for node, fold in itertools.islice(nearest_first, 0 if own.isdisjoint(side.loaded_from) else _SEARCHED):
        if (key := (node, fold >= 0)) in visited:
            continue
        visited.add(key)
        if ops[node] is Op.LOAD and fold >= 0 and own.intersection(side.inputs[node][:1]):
            return fold
        passes = ops[node] in _PASSING
        if passes or _fold(side, node):
            nearest_first += [(each, fold if passes else node) for each in side.value_inputs[node]]
    return None


def _steps(side: Side) -> set[int]:
    return {step for node in side.flow.live for step in side.flow.steps(node)}


def _calls_in_cycles(side: Side) -> int:
    return sum(side.graph.ops[node] in (Op.CALL, Op.RETURNED) for cycle in side.cycles for node in cycle)


def _outlined(change: CodeChange) -> bool:
    old, new = ((len(side.kernel.calls.functions), len(side.events_of(Op.CALL))) for side in change.sides)
    return new[0] > old[0] and new[1] > old[1]


def _lost_in_loops(change: CodeChange) -> Iterator[Hit]:
    base, head = change.sides
    before, after = map(_accumulators, change.sides)
    for name, ours in before.items():
        theirs = after.get(name, [])
        # An integer fold has many spellings, and may share its cycle with a counter.
        integers = not any(
            float_width(base.graph, each[0]) or base.graph.ops[each[0]] is Op.TENSOR for each in ours
        )
        if len(theirs) >= len(ours) or (
            (integers or name != Fold.SUM) and _carried_data(head) >= _carried_data(base)
        ):
            continue
        if _calls_in_cycles(head) > _calls_in_cycles(base) or (theirs and _outlined(change)):
            continue  # done in a function, which hides it on PTX and joins all its callers' sums in SASS
        if theirs:
            # Some remain. Counting them is fair only where the loops are the same, and fewer folds are in them.
            sizes = [sum(map(len, side)) for side in (ours, theirs)]
            alike = (
                base.flow.loops == head.flow.loops
                and change.same_toolchain
                and _steps(head) <= _steps(base)
                and change.base.traffic[Op.STORE, Space.GLOBAL] == change.head.traffic[Op.STORE, Space.GLOBAL]
            )
            per_trip = [Counter(map(len, side)) for side in (ours, theirs)]
            unchanged = max(per_trip[0]) == max(per_trip[1]) or per_trip[1] <= per_trip[0]
            if not (alike and sizes[1] < sizes[0] and unchanged):
                continue
        elif _longest_outside_loops(head, name) > max(_longest_outside_loops(base, name), 1):
            continue  # unrolled in full
        elif len(head.events_of(Op.ATOMIC)) > len(base.events_of(Op.ATOMIC)) or (
            len(head.events_of(Op.TENSOR)) and not base.events_of(Op.TENSOR)
        ):
            continue  # done by other means
        elif name == Fold.SUM and any(
            _updates(head, store) for store in head.events_of(Op.STORE) if head.loop_depth(store)
        ):
            continue  # kept in memory
        kept = Counter(head.outline[operations[0]] for operations in theirs)
        gone = [operations for operations in ours if base.outline[operations[0]] not in kept] or ours
        evidence = base.evidence(base.sites(node for operations in gone for node in operations))
        yield hit(
            seen.FoldLost(name),
            evidence,
            count=len(ours) - len(theirs),
        )


def _distinct_terms(side: Side, total: int) -> int:
    """Each term counts by the last value that it reads, so the steps of a function of one value are one term."""
    graph, inputs = side.graph, side.value_inputs

    def is_read(node: int) -> bool:
        is_part = graph.ops[node] in (Op.EXTRACT, Op.RESULT, Op.PERMUTE)
        return any(graph.ops[each] in EVENTS for each in (inputs[node] if is_part else [node]))

    def passes_on(node: int) -> Sequence[int]:
        return inputs[node] if graph.ops[node] in _CARRIERS or _fold(side, node) is Fold.SUM else ()

    parts = reachable([total], passes_on)[:_SEARCHED]
    slices = (reachable([each], inputs.__getitem__) for each in parts if is_read(each) or not passes_on(each))
    return len({max(filter(is_read, nodes), default=None) for nodes in slices} - {None})


def _elements(side: Side, address: int) -> Hashable:
    """What is added to a parameter, in units that do not depend on the element's size. None if that does not show."""
    constant, terms = sums.as_sum(side.graph, address)
    index = sorted(each for each in terms if side.graph.ops[each[0]] is not Op.PARAMETER)
    if len(index) != len(terms) - 1:
        return None
    unit = math.gcd(constant, *(factor for _, factor in index)) or 1
    return constant // unit, *((term, factor // unit) for term, factor in index)


def _same_index(side: Side, one: int, other: int) -> bool:
    """Of two addresses in different buffers. In a loop that steps its pointers, only their origins can be compared."""
    origins = {side.origins[each] & ~side.pointers[each] for each in (one, other)}
    return len(origins) == 1 and len({_elements(side, one), _elements(side, other)} - {None}) < 2


def _in_new_buffers(change: CodeChange, store: Event) -> Iterator[int]:
    """The addresses at which the head reads a new argument's buffer with the index of one of its stores.

    When `x[i] += 1` becomes `y[i] = x[i] + 1`, the host may pass one buffer for both.
    """
    head, had = change.head, change.base.kernel.parameter_sizes
    for kind, loads in head.accesses.items():
        pointers = head.sources.named(kind.pointers) if kind.op is Op.LOAD else ()
        if any(isinstance(each, Parameter) and each.number not in had for each in pointers):
            addresses = (each.address for each in loads if each.address)
            yield from (
                each for each in addresses if store.address and _same_index(head, each, store.address)
            )


def _lost_in_line(change: CodeChange) -> Iterator[Hit]:
    base, head = change.sides
    if _accumulators(head).keys() - _accumulators(base).keys() or len(head.events_of(Op.ATOMIC)) > len(
        base.events_of(Op.ATOMIC)
    ):
        return
    reads, now_reads = (len(side.events_of(Op.LOAD, Op.WARP, Op.TENSOR)) for side in change.sides)
    steps, now_steps = (len(side.flow.nodes_of(*_MAY_FOLD)) for side in change.sides)
    counts = [_terms(base, Fold.SUM)] if now_reads < reads or now_steps < steps else []
    has_long_sum = bool(counts) and max(counts[0]) >= _LONG_SUM
    counts += [_terms(head, Fold.SUM)] if has_long_sum else []
    for kind, stores in base.accesses.items():
        now = head.accesses.get(kind)
        if kind.op is not Op.STORE or not now or kind.memory == Space.LOCAL:
            continue
        loads = [len(side.accesses.get(kind._replace(op=Op.LOAD), ())) for side in change.sides]
        unread = not loads[1] or (
            len(now) == len(stores)
            and loads[1] < loads[0]
            and change.same_toolchain
            and not any(map(base.loop_depth, stores))
        )
        updating = stores if unread and loads[0] else ()
        folds = [fold for store in updating if (fold := _updates(base, store)) is not None]
        kept = (_updates(head, store, set(_in_new_buffers(change, store))) is not None for store in now)
        if folds and (kind.pointers or kind.memory == Space.SHARED) and sum(kept) < len(folds):
            yield hit(
                seen.UpdateLost(sketches.access(base, kind)),
                base.evidence(base.sites(folds)),
                head.evidence(now),
                len(folds),
            )
            continue
        if not has_long_sum:
            continue
        old, new = (
            max(terms[node] for store in events for node in side.inputs[store.node])
            for side, terms, events in zip(change.sides, counts, (stores, now), strict=True)
        )
        if (
            old >= _LONG_SUM
            and new <= 1
            and not _outlined(change)
            and max(counts[1]) < old / 2
            and not _accumulators(head).get(Fold.SUM)
        ):
            last = max(
                (node for store in stores for node in base.inputs[store.node]), key=counts[0].__getitem__
            )
            if _distinct_terms(base, last) >= _LONG_SUM:
                lost = seen.TermsLost(sketches.access(base, kind), old)
                yield hit(lost, base.evidence(base.sites([last])), head.evidence(now))


@rules.rule("accumulation-lost", Severity.ERROR)
def accumulation_lost(change: CodeChange) -> Iterator[Hit]:
    """A sum, minimum or maximum no longer builds on its earlier value, as when `+=` becomes `=`. The result is only
    the last term."""
    found = list(_lost_in_loops(change))
    yield from found or (_lost_in_line(change) if change.same_parameters else ())
