"""The rule on floating point that has fewer correct digits than it had."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cuwarden.analysis.operations import DECLARED, float_width, operation
from cuwarden.analysis.provenance import DATA_BIT
from cuwarden.cfg.walks import reachable
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits.side import Side
from cuwarden.findings import observations as seen
from cuwarden.findings.finding import Severity
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir.ops import Op, Operation
from cuwarden.ir.types import F32

rules = RuleSet[CodeChange]()

_SUMS_AND_PRODUCTS = (Operation.ADD, Operation.MULTIPLY, Operation.MULTIPLY_ADD)
_LOG2_E = 0x3FB8AA3B
_ACCURATE: dict[int, tuple[str, tuple[Operation, ...]]] = {
    0x3F22F983: ("sin and cos", (Operation.SINE, Operation.COSINE)),
    0x4B400001: ("exp", (Operation.EXPONENTIAL,)),
    0xBE055027: ("log", (Operation.LOGARITHM,)),
    0x3DC6B27F: ("log2", (Operation.LOGARITHM,)),
    0x3C80F082: ("tanh", (Operation.TANH,)),
    0x3A2C32E4: ("pow", (Operation.LOGARITHM,)),
    0x727FFFFF: ("square root", (Operation.SQUARE_ROOT,)),
    0x01FFFFFF: ("division", (Operation.DIVISION,)),
}
"""A constant that only the accurate fp32 code of a function has (CUDA 13), and what can take its place."""


def _arithmetic(side: Side) -> dict[int, list[int]]:
    """Sums and products of data, by the width of their floats."""
    graph, found = side.graph, dict[int, list[int]]()
    for node in side.flow.nodes_of(Op.FLOAT_ADD, Op.FLOAT_MULTIPLY, Op.INTRINSIC):
        width = float_width(graph, node)
        if width and operation(graph, node) in _SUMS_AND_PRODUCTS and side.origins[node] & DATA_BIT:
            found.setdefault(width, []).append(node)
    for event in side.events_of(Op.TENSOR, Op.ATOMIC):
        if event.effect.sum_bits:
            found.setdefault(event.effect.sum_bits, []).append(event.node)
    return found


def _narrower(change: CodeChange) -> Iterator[Hit]:
    old, new = map(_arithmetic, change.sides)
    for narrow in sorted(new.keys() - old.keys()):
        lost = [each for each in old if each > narrow and len(new.get(each, ())) < len(old[each])]
        if lost:
            before, after = (
                side.evidence(side.sites(nodes))
                for side, nodes in ((change.base, old[min(lost)]), (change.head, new[narrow]))
            )
            yield hit(seen.NarrowerArithmetic(min(lost), narrow), before, after)


def _accurate_functions(side: Side) -> dict[str, tuple[Operation, ...]]:
    graph = side.graph
    constants = (graph.details[node] for node in side.flow.by_op[Op.CONSTANT])
    found = dict(_ACCURATE[each] for each in constants if each in _ACCURATE)
    for node in side.flow.nodes_of(Op.MATH, Op.INTRINSIC):
        detail = graph.details[node]
        is_rounded = detail.rounding or graph.ops[node] is Op.INTRINSIC
        if (
            detail.operation in (Operation.DIVISION, Operation.SQUARE_ROOT)
            and is_rounded
            and detail.floats is F32
        ):
            found[detail.operation.value] = (detail.operation,)
    return found


def _by_flushing(side: Side) -> tuple[list[int], list[int]]:
    """The sums and products in fp32 that keep denormals, and those that flush them."""
    graph, found = side.graph, (list[int](), list[int]())
    for node in side.flow.nodes_of(Op.FLOAT_ADD, Op.FLOAT_MULTIPLY):
        if graph.types[node] is F32:
            found["ftz" in graph.details[node].options].append(node)
    return found


def _fast_math(change: CodeChange) -> Iterator[Hit]:
    head, (old, new) = change.head, map(_accurate_functions, change.sides)
    functions, nodes = [], list[int]()
    for name in sorted(old.keys() - new.keys()):
        fast = [
            node
            for node in head.flow.nodes_of(*DECLARED)
            if operation(head.graph, node) in old[name] and head.origins[node] and _stands_in(head, node)
        ]
        functions += [name] if fast else []
        nodes += fast
    # A function's expansion has a few of the other kind, so the majority says how a kernel was compiled.
    (keeping, flushing), (still_keeping, now_flushing) = map(_by_flushing, change.sides)
    flushes = len(keeping) > len(flushing) and len(now_flushing) > len(still_keeping)
    if functions or flushes:
        yield hit(
            seen.FastMath(tuple(functions), flushes), head=head.evidence(head.sites(nodes or now_flushing))
        )


def _stands_in(side: Side, node: int) -> bool:
    """Whether a hardware function can be the fast form of an accurate one, and has no other reason to be there."""
    graph, source = side.graph, side.inputs[node][-1]

    def rescaled(each: int) -> Sequence[int]:
        scales = graph.ops[each] is Op.FLOAT_MULTIPLY and any(map(graph.value, side.inputs[each]))
        return side.inputs[each] if scales or graph.ops[each] is Op.SELECT else ()

    if (
        operation(graph, node) == Operation.EXPONENTIAL
    ):  # `exp2f` is accurate, and `__expf` scales its argument
        return _LOG2_E in map(graph.value, reachable([source], rescaled))
    # An integer division starts from the reciprocal of a divisor that was rounded up.
    return not (graph.ops[source] is Op.CONVERT and graph.details[source].rounding == "rp")


def _tf32(change: CodeChange) -> Iterator[Hit]:
    old, new = (side.events_of(Op.TENSOR) for side in change.sides)
    if (reduced := [each for each in new if each.effect.is_tf32]) and not old:
        yield hit(seen.TensorFloats(), head=change.head.evidence(reduced))


@rules.rule("precision-lowered", Severity.WARNING)
def precision_lowered(change: CodeChange) -> Iterator[Hit]:
    """Floating point has fewer correct digits: a sum is kept in a narrower type, a function became its fast
    approximation, denormals are flushed, or fp32 products run in TF32. The error grows with the length of a sum or
    the size of an argument, so a small test may not show it."""
    if change.same_toolchain:  # another compiler moves constants through the half-precision pipe
        yield from _narrower(change)
    yield from _fast_math(change)
    yield from _tf32(change)
