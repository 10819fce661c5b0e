"""Rules on code that computes the same more slowly."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from cuwarden.analysis.facts import AccessKind
from cuwarden.analysis.operations import float_width, operation
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.side import Side
from cuwarden.findings import observations as seen
from cuwarden.findings.expressions import Access
from cuwarden.findings.finding import Evidence, Severity
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir.ops import ACCESSES, COMPARISONS, Op, Operation, Purpose
from cuwarden.isa import abi
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event, Site

rules = RuleSet[CodeChange]()

_REDUCTION_FACTOR = 0x3BF921FB54442D19
"""Pi / 2**65. libdevice's `sinf`, `cosf` and `tanf` multiply by it in fp64, for arguments past 105,615 only."""
_FP64_WORK = (
    *COMPARISONS,
    Op.FLOAT_ADD,
    Op.FLOAT_MULTIPLY,
    Op.FLOAT_MIN,
    Op.FLOAT_MAX,
    Op.MATH,
    Op.INTRINSIC,
)
_RUNTIME_PREFIXES = ("cuda", "__cuda")
_ARITHMETIC = "arithmetic"


def _of_warpgroups(side: Side, op: Op) -> list[Event]:
    return [each for each in side.events_of(op) if each.effect.purpose is Purpose.WARPGROUP]


def _serialised(side: Side) -> bool:
    products, waits = _of_warpgroups(side, Op.TENSOR), _of_warpgroups(side, Op.WAIT)
    return 1 < len(products) <= len(waits) and all(each.effect.commits for each in products)


@rules.rule("wgmma-serialized", Severity.ERROR)
def wgmma_serialized(change: CodeChange) -> Iterator[Hit]:
    """Each warpgroup multiply now waits for the one before. `ptxas` does this when an accumulator is touched inside
    the pipeline, and says so only in a remark."""
    old, new = (_of_warpgroups(side, Op.TENSOR) for side in change.sides)
    if len(old) > 1 and _serialised(change.head) and not _serialised(change.base):
        yield hit(seen.MultipliesSerialised(len(new)), change.base.evidence(old), change.head.evidence(new))


@rules.rule("tensor-core-lost", Severity.ERROR)
def tensor_core_lost(change: CodeChange) -> Iterator[Hit]:
    """The kernel used tensor cores and now does not. A changed type, shape or alignment can make a library fall back
    to ordinary arithmetic."""
    old, new = (side.events_of(Op.TENSOR) for side in change.sides)
    if old and not new and not change.head.kernel.unknown_opcodes:
        yield hit(seen.TensorCoresLost(old[0].instruction.opcode, len(old)), change.base.evidence(old))


@dataclass(slots=True)
class _Loop:
    """Less its inner loops."""

    work: Counter[Hashable] = field(default_factory=Counter)
    """Bytes for accesses, and counts for the rest."""
    events: dict[AccessKind | Op, list[Event]] = field(default_factory=dict)
    stride: int | None = None
    """The smallest constant step of a counter."""


def _is_rare_call(side: Side, event: Event) -> bool:
    """A failed assertion, or a slow path that `ptxas` supplies, as for a shuffle in a warp that has diverged."""
    transfer = side.kernel.places[event.block].block.transfer if event.op is Op.CALL else None
    callees = transfer.callees if transfer else None
    return (
        callees is not None
        and bool(callees)
        and all(each == abi.ASSERT or abi.is_helper(each) for each in callees)
    )


def _per_trip(side: Side, header: int, events: list[Event]) -> int:
    """On the costliest way round a loop. Events on two arms of a branch, or under opposite guards, are not added up."""
    guarded: dict[int, dict[int, list[int]]] = {}
    for event in events:
        test, inverted = side.shape.plain_condition(event.guard)
        guarded.setdefault(event.block, {}).setdefault(test, [0, 0])[not inverted] += event.effect.width or 1

    def own(block: int, onward: int | None = None) -> int:
        tests = guarded.get(block, {})
        decided = dict(side.control.on_edge(block, onward)) if tests and onward is not None else {}
        return sum(sizes[decided[test]] if test in decided else max(sizes) for test, sizes in tests.items())

    if len(guarded) == 1:
        return own(*guarded)
    cfg, start = side.kernel.places[header]
    first, before = header - start.id, dict[int, int]()
    for block in cfg.order[cfg.order.index(start.id) :]:
        ways = (first + each for each in cfg.blocks[block].predecessors if first + each in before)
        before[first + block] = max((before[each] + own(each, first + block) for each in ways), default=0)
    return max(before[block] + own(block) for block in guarded)


def _loops(side: Side) -> list[_Loop]:
    """One of each that differ in their work."""
    kernel = side.kernel
    loops, home = dict[int, _Loop](), dict[int, _Loop]()
    for cfg in kernel.calls.functions.values():
        first = kernel.first_block[cfg.name]
        for loop in cfg.loops:
            loops[first + loop.header] = _Loop()
            home.update(dict.fromkeys((first + block for block in loop.blocks), loops[first + loop.header]))
    for event in side.events_of(*ACCESSES, Op.BARRIER, Op.CALL):
        if (inside := home.get(event.block)) and not _is_rare_call(side, event):
            inside.events.setdefault(side.kind_of(event) if event.op in ACCESSES else event.op, []).append(
                event
            )
    for header, inside in loops.items():
        inside.work.update({kind: _per_trip(side, header, events) for kind, events in inside.events.items()})
    for site in side.sites(side.flow.nodes_of(Op.FLOAT_ADD, Op.FLOAT_MULTIPLY, Op.TENSOR)):
        if site.block in home:
            home[site.block].work[_ARITHMETIC] += 1
    for node in side.flow.by_op[Op.PHI]:
        if counted := loops.get(side.flow.region_of(node)):
            for step in side.flow.steps(node):
                counted.stride = min(step, counted.stride or step)
    return list({(frozenset(each.work.items()), each.stride): each for each in loops.values()}.values())


def _unrolled(old: _Loop, new: _Loop) -> float | None:
    """How many of the old loop's trips one of the new loop's does; None if they are not the same loop."""
    if old.stride and old.stride == new.stride:
        return 1
    ratios = [
        new.work[kind] / old.work[kind]
        for kind in old.events.keys() & new.events.keys()
        if kind is not Op.BARRIER
    ]
    whole = [each for each in ratios if each.is_integer() or (1 / each).is_integer()]
    arithmetic = new.work[_ARITHMETIC] / (old.work[_ARITHMETIC] or math.inf)
    strides = (new.stride or 0) / (old.stride or math.inf)
    if strides in whole:
        return strides
    return min(whole + [arithmetic] * (arithmetic >= 1 and arithmetic.is_integer())) if whole else None


@rules.rule("loop-work-increased", Severity.WARNING)
def loop_work_increased(change: CodeChange) -> Iterator[Hit]:
    """A loop does more memory accesses, barriers or calls per trip, allowing for unrolling. A value that stayed in a
    register may now be reloaded, as when a pointer loses `__restrict__`."""
    if not change.same_parameters or change.same_work or not all(side.flow.loops for side in change.sides):
        return
    before, said = _loops(change.base), set[Hashable]()
    for new in _loops(change.head) if before else ():
        # It counts only if no loop of the base explains it.
        excesses = []
        for old in before:
            related = old.events.keys() & new.events.keys() or (
                not old.events and old.work[_ARITHMETIC] == new.work[_ARITHMETIC]
            )
            if related and (factor := _unrolled(old, new)):
                grown = [kind for kind in new.events if new.work[kind] > old.work[kind] * factor]
                excesses.append(
                    (
                        len(grown),
                        len(old.events.keys() ^ new.events.keys()),
                        [(kind, old.work[kind], new.work[kind] / factor) for kind in grown],
                    )
                )
        least = min(excesses, key=lambda each: each[:2])[2] if excesses else []
        # What another loop of the base does already is no new work: the loops were merged, or matched wrongly.
        for kind, was, now in [
            each for each in least if each[1] or not any(old.work[each[0]] for old in before)
        ][:1]:
            # Another compiler cuts loops up in other ways, so there a few bytes more mean nothing.
            if kind not in said and (change.same_toolchain or now >= 2 * was > 0):
                said.add(kind)
                what = kind if isinstance(kind, Op) else sketches.access(change.head, kind)
                yield hit(seen.MoreWorkPerTrip(what, was, now), head=change.head.evidence(new.events[kind]))


_Loss = TypeVar("_Loss", bound=Hashable)


def _by_loss(
    change: CodeChange, lost: Callable[[list[Event], list[Event]], _Loss | None]
) -> Iterator[tuple[_Loss, tuple[Access, ...], Evidence, Evidence]]:
    """One finding for all the pointers that lost the same thing."""
    found: dict[_Loss, list[AccessKind]] = {}
    for kind, old in change.base.accesses.items() if change.same_parameters else ():
        new = change.head.accesses.get(kind)
        if new and kind.memory is not Space.LOCAL and (loss := lost(old, new)):
            found.setdefault(loss, []).append(kind)
    for loss, kinds in found.items():
        before, after = (
            side.evidence(sorted(side.accesses[kinds[0]], key=lambda each: -(each.effect.width or 0)))
            for side in change.sides
        )
        yield loss, tuple(sketches.access(change.base, each) for each in kinds), before, after


@rules.rule("access-narrowed", Severity.WARNING)
def access_narrowed(change: CodeChange) -> Iterator[Hit]:
    """Data that moved in wide accesses now moves in several narrow ones. The compiler has usually lost the proof
    that a pointer is aligned."""

    def lost(old: list[Event], new: list[Event]) -> tuple[int, int] | None:
        was, now = (max([each.effect.width or 0 for each in side]) for side in (old, new))
        return (
            (was, now) if 0 < now < was and len(new) > sum(each.effect.width == was for each in old) else None
        )

    for widths, accesses, before, after in _by_loss(change, lost):
        yield hit(seen.AccessesNarrowed(accesses, *widths), before, after)


@rules.rule("readonly-load-lost", Severity.WARNING)
def readonly_load_lost(change: CodeChange) -> Iterator[Hit]:
    """Loads no longer take the read-only path, and must stay in order with stores. Look for a dropped `const`,
    `__restrict__` or `__ldg`."""

    def lost(old: list[Event], new: list[Event]) -> bool:
        return not any(each.effect.read_only for each in new) and any(each.effect.read_only for each in old)

    for _, accesses, before, after in _by_loss(change, lost):
        yield hit(seen.ReadOnlyLost(accesses), before, after)


@rules.rule("generic-access-added", Severity.WARNING)
def generic_access_added(change: CodeChange) -> Iterator[Hit]:
    """The compiler no longer knows which memory a pointer leads to, so the hardware must find out on each access."""
    plain = [[*side.events_of(Op.LOAD), *side.events_of(Op.STORE)] for side in change.sides]
    generic = Space.GENERIC
    old, new = ([each for each in events if each.effect.space is generic] for events in plain)
    if len(new) > len(old) and (not old or len(plain[1]) - len(new) < len(plain[0]) - len(old)):
        yield hit(
            seen.MoreGenericAccesses(len(old), len(new)), change.base.evidence(old), change.head.evidence(new)
        )


def _sites(side: Side, nodes: list[int]) -> list[Site]:
    return list({id(site.instruction): site for site in side.sites(nodes)}.values())


def _fp64(side: Side) -> list[int]:
    graph = side.graph
    work = (node for node in side.flow.nodes_of(*_FP64_WORK) if float_width(graph, node) == 64)
    return [node for node in work if _REDUCTION_FACTOR not in map(graph.value, graph.operands[node])]


@rules.rule("fp64-introduced", Severity.WARNING)
def fp64_introduced(change: CodeChange) -> Iterator[Hit]:
    """A kernel with no double-precision arithmetic now has some, which most GPUs run 32 to 64 times slower. The usual
    cause is a literal without its `f`. The cold path of `sinf` and the conversions of `printf` do not count."""
    if (nodes := _fp64(change.head)) and not _fp64(change.base):
        new = _sites(change.head, nodes)
        yield hit(
            seen.DoublesIntroduced(new[0].instruction.statement.mnemonic),
            head=change.head.evidence(new),
            count=len(new),
        )


def _divisions(side: Side) -> dict[seen.Division, list[int]]:
    """By a value known only at run time. In SASS each starts from a reciprocal, and that of an integer rounds up."""
    graph, found = side.graph, dict[seen.Division, list[int]]()
    for node in side.flow.nodes_of(Op.DIVIDE, Op.REMAINDER, Op.MATH):
        divisor, is_math = side.inputs[node][-1], graph.ops[node] is Op.MATH
        if is_math and operation(graph, node) != Operation.DIVISION:
            continue
        conversion = graph.details[divisor] if graph.ops[divisor] is Op.CONVERT else None
        if is_math and not (conversion and conversion.rounding == "rp" and not conversion.floats_at[0]):
            found.setdefault(seen.Division.FLOAT, []).append(node)
        elif graph.ops[divisor] not in sketches.CONSTANTS:
            bits = graph.bits(side.inputs[divisor][0] if is_math else node)
            found.setdefault(seen.Division.LONG if bits == 64 else seen.Division.INTEGER, []).append(node)
    return found


@rules.rule("division-introduced", Severity.WARNING)
def division_introduced(change: CodeChange) -> Iterator[Hit]:
    """The kernel now divides by a run-time value. GPUs have no divider, so each division is twenty to a hundred
    instructions."""
    old, new = map(_divisions, change.sides)
    for kind in seen.Division:
        # A 64-bit division comes with a 32-bit shortcut.
        is_shortcut = kind is seen.Division.INTEGER and seen.Division.LONG in new.keys() | old.keys()
        if kind in new and kind not in old and not is_shortcut:
            evidence = change.head.evidence(_sites(change.head, new[kind]))
            yield hit(seen.DivisionIntroduced(kind), head=evidence, count=len(new[kind]))


@rules.rule("runtime-call-added", Severity.WARNING)
def runtime_call_added(change: CodeChange) -> Iterator[Hit]:
    """The kernel now calls `printf`, `assert`, `malloc` or the device runtime. Even a call that never runs costs
    registers and stack."""
    known = {each.callee for each in change.base.events_of(Op.CALL)}
    calls = [each for each in change.head.events_of(Op.CALL) if each.callee and each.callee not in known]
    for callee in dict.fromkeys(each.callee or "" for each in calls):
        if callee in abi.DRIVER_READS or callee.startswith(_RUNTIME_PREFIXES):
            own = [each for each in calls if each.callee == callee]
            yield hit(seen.CallAdded(callee), head=change.head.evidence(own), count=len(own))
