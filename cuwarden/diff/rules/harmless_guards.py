"""The tests that an access may lose without any thread going where it did not."""

from __future__ import annotations

from cuwarden.analysis.control import Literal
from cuwarden.analysis.provenance import DATA_BIT
from cuwarden.cfg.walks import reachable
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits.side import Side
from cuwarden.ir import sums
from cuwarden.ir.ops import LANE, Op, Parameter
from cuwarden.ssa.kernel import Event


def is_uniform(side: Side, origins: int) -> bool:
    """Whether a test is of parameters alone."""
    return bool(origins) and not origins & ~side.sources.parameters


def _compilers_choice(change: CodeChange, test: int, old: Event, new: Event) -> bool:
    """ptxas may have one lane do an atomic for its whole warp, or sink a safe load past a branch to its users."""
    (before, after), origins = change.guards, change.base.origins[test]
    if old.op is Op.ATOMIC and origins & change.base.sources.bit(LANE):
        return True
    if old.op is not Op.LOAD or (before.parts(test) & before.parts(old.guard) and change.same_toolchain):
        return False
    remains = any(
        change.head.influences[node] & origins == origins for node in after.samples(after.everything)
    )
    still_guarded = any(change.head.influences[node] & origins for node in after.samples(after.of_event(new)))
    return remains and (still_guarded or not change.same_toolchain)


def _is_within_reach(change: CodeChange, test: int, old: Event) -> bool:
    """Whether a load is of a fixed entry, and the base reads that one or a later one under its other tests alone."""
    base, before = change.base, change.guards[0]
    if old.op is not Op.LOAD or old.address is None or not is_uniform(base, base.origins[old.address]):
        return False
    start, offset = sums.split(base.graph, old.address)
    kept = before.of_event(old) & ~before.parts(test)
    free = (each for each in base.accesses[base.kind_of(old)] if not before.of_event(each) & ~kept)
    places = (sums.split(base.graph, each.address) for each in free if each.address is not None)
    return any(other == start and reach >= offset >= 0 for other, reach in places)


def _retired(change: CodeChange, test: int) -> bool:
    """A flag or a table leaves the signature only on purpose: its callers must change too."""
    base, origins = change.base, change.base.origins[test]

    def has_left(sources: int) -> bool:
        return any(isinstance(each, Parameter) and each.number < 0 for each in base.sources.named(sources))

    if origins != DATA_BIT:
        return has_left(origins) and is_uniform(base, origins)
    read = set(reachable([test], base.value_inputs.__getitem__))
    tables = [base.kind_of(each).pointers for each in base.events_of(Op.LOAD) if each.node in read]
    return bool(tables) and all(map(has_left, tables))


def conditions_of(side: Side, event: Event) -> list[Literal]:
    """Its guard, and all the branches that have a say in whether it happens."""
    controls, conditions = side.control.choices, side.kernel.conditions
    blocks = reachable([event.block], lambda block: (chooser for chooser, _ in controls.get(block, ())))
    choices = (choice for block in blocks for choice in controls.get(block, ()))
    return [(event.guard, True), *((conditions[chooser][0], taken) for chooser, taken in choices)]


def _needs(side: Side, event: Event) -> list[dict[int, bool]]:
    """What an event waits for, each as the tests of which one will do: by fingerprint, with how it must come out."""
    literals, graph = side.control.literals, side.graph
    needed = (each for condition in conditions_of(side, event) for each in literals(*condition))
    return [
        {side.exact[each]: not own for each, own in literals(node, True)}
        if graph.ops[node] is Op.AND
        else {side.exact[node]: holds}
        for node, holds in needed
    ]


def _was_an_alternative(change: CodeChange, test: int, old: Event, new: Event) -> bool:
    """Whether `a || test` became `a`, which lets fewer threads through."""
    lost, after = change.base.exact[test], _needs(change.head, new)
    deciding = [each for each in _needs(change.base, old) if lost in each]
    return bool(deciding) and all(
        {other: holds for other, holds in each.items() if other != lost} in after for each in deciding
    )


def is_harmless(change: CodeChange, test: int, old: Event, new: Event) -> bool:
    """`old` is an access that the base's `test` guards, and `new` is that access in the head."""
    return (
        _compilers_choice(change, test, old, new)
        or _is_within_reach(change, test, old)
        or _retired(change, test)
        or _was_an_alternative(change, test, old, new)
    )
