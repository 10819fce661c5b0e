"""The rule on index arithmetic that lost its width."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from cuwarden.analysis.provenance import Source, Sources
from cuwarden.analysis.solver import solve
from cuwarden.analysis.widths import Products, WidthAnalysis, Widths, joined
from cuwarden.cfg.walks import reachable
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.side import Side
from cuwarden.findings import observations as seen
from cuwarden.findings.finding import Severity
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir import sums
from cuwarden.ir.ops import BLOCK_AXES, BLOCK_SIZES, GRID_SIZES, LANE, THREAD_AXES, Op, Parameter
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

rules = RuleSet[CodeChange]()

_Accesses = list[tuple[Event, Widths]]
_Product = tuple[tuple[int, ...], int]

_LIMIT = 1 << 31
_LARGEST: dict[Source, int] = {
    **dict.fromkeys((*THREAD_AXES, *BLOCK_SIZES), 1024),
    **dict.fromkeys((*BLOCK_AXES[1:], *GRID_SIZES[1:]), 65535),
    LANE: 31,
}
_LEAST_STRIDE = 32
"""An index alone counts from this constant up. A smaller one is an element's size, which a compiler moves freely."""


def _products(side: Side) -> Counter[int]:
    """How many there are of each width."""
    graph = side.graph
    scaled = (node for node in side.flow.by_op[Op.SCALE] if graph.details[node] >= _LEAST_STRIDE)
    return Counter(map(graph.bits, (*side.flow.by_op[Op.MULTIPLY], *scaled)))


def _by_pointer(side: Side) -> dict[int, _Accesses]:
    widths, found = solve(WidthAnalysis(side)), dict[int, _Accesses]()
    for kind, events in side.accesses.items():
        for event in events if kind.memory is Space.GLOBAL else ():
            if event.address is not None:
                found.setdefault(kind.pointers, []).append((event, widths[event.address]))
    return found


def _contains(products: Products, factors: tuple[int, ...], constant: int) -> bool:
    """A lone index is a product only by its constant."""
    if len(factors) == 1:
        return products.get(factors, 0) >= constant
    return any(Counter(factors) <= Counter(each) for each in products)


def _by_width(accesses: _Accesses, product: _Product) -> tuple[list[Event], list[Event]]:
    """Those that have a product in 64 bits, and those that may have it in 32."""
    found: tuple[list[Event], list[Event]] = [], []
    for event, widths in accesses:
        if _contains(widths.every, *product):
            found[_contains(widths.narrow, *product) or _contains(widths.doubtful, *product)].append(event)
    return found


def _took_their_place(narrow: list[Event], was_wide: list[Event], was_narrow: list[Event]) -> bool:
    """Whether there are more narrow accesses. More than the base had in all may only be unrolled copies."""
    if len(narrow) <= len(was_wide) + len(was_narrow):
        return len(narrow) > len(was_narrow)
    new, old = (
        {each.instruction.source or each.instruction.offset for each in side} for side in (narrow, was_narrow)
    )
    return len(new) > len(old)


def _can_wrap(sources: Sources, factors: tuple[int, ...], constant: int) -> bool:
    largest = (max(_LARGEST.get(each, _LIMIT) for each in sources.named(factor)) for factor in factors)
    return constant * math.prod(largest) > _LIMIT and (len(factors) > 1 or constant >= _LEAST_STRIDE)


def _is_bounded(change: CodeChange, event: Event, factors: tuple[int, ...], constant: int) -> bool:
    """Whether an access is guarded or clamped by a 32-bit argument, as in `blockIdx.x * 128 + i < rows`."""
    side, guards = change.head, change.guards[1]
    graph, sizes = side.graph, side.kernel.parameter_sizes
    if len(factors) > 1 or event.address is None:
        return False
    deciding = (
        *guards.nodes(guards.of_event(event)),
        *reachable([event.address], side.value_inputs.__getitem__),
    )
    required = side.control.required(event)
    for node in (each for each in deciding if graph.ops[each] is Op.LESS):
        bounds = [each for each in side.sources.named(side.origins[node]) if isinstance(each, Parameter)]
        # A test that is known to go one way limits only its smaller side.
        left, right = side.inputs[node]
        smaller = (
            [left] if (node, True) in required else [right] if (node, False) in required else [left, right]
        )
        terms = (term for each in smaller for term in sums.as_sum(graph, each).terms)
        is_scaled = any(side.origins[term] == factors[0] and factor == constant for term, factor in terms)
        if is_scaled and bounds and all(sizes.get(each.number) == 4 for each in bounds):
            return True
    return False


@rules.rule("index-narrowed", Severity.ERROR)
def index_narrowed(change: CodeChange) -> Iterator[Hit]:
    """A product in an address was computed in 64 bits, and is now computed in 32. It wraps once a buffer has more
    than 2^31 elements, which tests seldom have. The usual cause is an `int` where a `size_t` was."""
    base, head = change.sides
    # Signed overflow is undefined, so another compiler may widen other products of the same source.
    if not (change.same_toolchain and change.same_parameters):
        return
    old, new = map(_products, change.sides)
    if not old[64] or (new[64] >= old[64] and new[32] <= old[32]):
        return
    before = _by_pointer(base)
    for pointers, accesses in _by_pointer(head).items():
        narrow = joined(widths for _, widths in accesses).narrow
        for product in sorted(narrow.items(), key=lambda each: -len(each[0])):
            was_wide, was_narrow = _by_width(before.get(pointers, []), product)
            is_wide, is_narrow = _by_width(accesses, product)
            # Where the base had it both ways, the wide ones must have become narrow, and not just have gone.
            all_narrowed = not is_wide and _took_their_place(is_narrow, was_wide, was_narrow)
            narrowed = was_wide and (all_narrowed or not was_narrow)
            wraps = narrowed and _can_wrap(head.sources, *product)
            events = [event for event, widths in accesses if product[0] in widths.narrow] if wraps else []
            if not all(_is_bounded(change, each, *product) for each in events):
                names = tuple(
                    each[0] if len(each) == 1 else None for each in map(head.sources.named, product[0])
                )
                found = seen.IndexNarrowed(sketches.access(head, head.kind_of(events[-1])), names, product[1])
                yield hit(found, base.evidence(was_wide[::-1]), head.evidence(events[::-1]), len(events))
                return
