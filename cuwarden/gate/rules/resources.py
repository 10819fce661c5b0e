"""Rules on a pair's figures and launch attributes. They need no instruction text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuwarden.diff.declarations import Declaration
from cuwarden.diff.parameters import Parameter, match_parameters
from cuwarden.diff.results import Verdict
from cuwarden.findings.finding import Severity
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.gate.policy import INCREASES
from cuwarden.program import launch_attributes, names
from cuwarden.program.resources import Resources

INSTRUCTION_TOLERANCE_PERCENT = 10
_MOST_PARAMETERS = 5
_REGISTER_LIMIT, _INSTRUCTION_LIMIT = INCREASES


@dataclass(frozen=True, slots=True)
class Figures:
    base: Resources
    head: Resources
    names: tuple[str, str]
    attributes: tuple[Mapping[str, str], Mapping[str, str]]
    isa: str
    verdict: Verdict
    reason: str
    increases: Mapping[str, float]
    """The limits on deltas, by their keys in a budget."""
    declarations: Callable[[], tuple[Declaration, Declaration]]

    def grown(self, field: str) -> tuple[int, int] | None:
        old, new = getattr(self.base, field), getattr(self.head, field)
        return (old, new) if old is not None and new is not None and new > old else None

    @property
    def register_field(self) -> str:
        return "virtual_registers" if self.isa == "ptx" else "registers"


rules = RuleSet[Figures]()


def _percent(old: int, new: int) -> float:
    return 100 * (new - old) / max(old, 1)


def _instructions(old: int, new: int) -> str:
    return f"instructions {old:,} -> {new:,} (+{_percent(old, new):.1f}%)"


@rules.rule("spill-increased", Severity.ERROR, "the new build's spill stores plus spill loads, in bytes")
def spill_increased(pair: Figures) -> Iterator[Hit]:
    """More bytes of registers are stored to or loaded from local memory. Look for a tighter register cap, or
    for more values that are live at once."""
    stores, loads = pair.grown("spill_store_bytes"), pair.grown("spill_load_bytes")
    if stores or loads:
        base, head = pair.base, pair.head
        yield Hit(
            f"spill stores {base.spill_store_bytes} -> {head.spill_store_bytes} bytes,"
            f" loads {base.spill_load_bytes} -> {head.spill_load_bytes}",
            amount=(head.spill_store_bytes or 0) + (head.spill_load_bytes or 0),
        )


@rules.rule("stack-increased", Severity.ERROR, "the new build's stack, in bytes")
def stack_increased(pair: Figures) -> Iterator[Hit]:
    """Each thread needs more local memory, or an amount with no bound (recursion, `alloca`). Without a spill,
    the usual cause is an array indexed at run time."""
    if pair.head.stack_unbounded and not pair.base.stack_unbounded:
        yield Hit("the stack has no bound any more (recursion or alloca)")
    elif grown := pair.grown("stack_bytes"):
        arrays = pair.grown("local_store_bytes") and not pair.grown("spill_store_bytes")
        cause = ", for local arrays" if arrays else ""
        yield Hit(f"stack {grown[0]:,} -> {grown[1]:,} bytes{cause}", amount=grown[1])


@rules.rule("occupancy-dropped", Severity.WARNING, "the drop, in percentage points")
def occupancy_dropped(pair: Figures) -> Iterator[Hit]:
    """Fewer warps fit on a multiprocessor, so there are fewer to hide latency. The message names the limit. It is an
    error where the block size is known and occupancy falls by half or more."""
    base, head = pair.base, pair.head
    if base.occupancy is not None and head.occupancy is not None and head.occupancy < base.occupancy:
        cause = f"limited by {head.occupancy_limit}"
        if head.occupancy_limit == "registers" and pair.grown("registers"):
            cause = f"registers {base.registers} -> {head.registers}"
        threads = " -> ".join(map(str, dict.fromkeys((base.block_size, head.block_size))))
        is_known = head.block_size_source != "default"
        assumed = "" if is_known else " assumed"
        yield Hit(
            f"occupancy {base.occupancy:.0%} -> {head.occupancy:.0%} ({cause}; {threads} threads{assumed})",
            amount=100 * (base.occupancy - head.occupancy),
            severity=Severity.ERROR if is_known and 2 * head.occupancy <= base.occupancy else None,
        )


@rules.rule(
    "shared-memory-increased", Severity.WARNING, "the new build's static plus dynamic shared memory, in bytes"
)
def shared_memory_increased(pair: Figures) -> Iterator[Hit]:
    """A block needs more shared memory, static or (for Triton) dynamic."""
    for field, label in (
        ("shared_bytes", "shared memory"),
        ("dynamic_shared_bytes", "dynamic shared memory"),
    ):
        if grown := pair.grown(field):
            total = (pair.head.shared_bytes or 0) + (pair.head.dynamic_shared_bytes or 0)
            yield Hit(f"{label} {grown[0]:,} -> {grown[1]:,} bytes", amount=total)


@rules.rule("instructions-increased", Severity.WARNING, "the increase, in percent")
def instructions_increased(pair: Figures) -> Iterator[Hit]:
    """The kernel and its callees have over 10% more instructions. This counts code, not what runs."""
    grown = pair.grown("instructions")
    if grown and _percent(*grown) > INSTRUCTION_TOLERANCE_PERCENT and not pair.verdict.same:
        yield Hit(_instructions(*grown), amount=_percent(*grown))


@rules.rule("registers-increased", Severity.NOTE, "the new build's registers")
def registers_increased(pair: Figures) -> Iterator[Hit]:
    """Each thread has more registers. That costs nothing until occupancy drops. On PTX these are virtual
    registers, which do not predict physical ones."""
    if grown := pair.grown(pair.register_field):
        yield Hit(f"{pair.register_field.replace('_', ' ')} {grown[0]} -> {grown[1]}", amount=grown[1])


@rules.rule("launch-bounds-tightened", Severity.WARNING)
def launch_bounds_tightened(pair: Figures) -> Iterator[str]:
    """A launch that worked may now be refused: the kernel allows fewer threads per block, or requires a
    particular block or cluster shape."""
    old, new = pair.attributes
    if pair.head.max_threads and pair.head.max_threads < (
        pair.base.max_threads or pair.base.required_threads or 1024
    ):
        yield f"max threads per block {pair.base.max_threads or 'unlimited'} -> {pair.head.max_threads}"
    for name in launch_attributes.REQUIRED_SHAPES:
        if name in new and new[name] != old.get(name):
            yield f"{name} {old.get(name, 'any')} -> {new[name]}"


def _some(items: Sequence[str]) -> str:
    rest = items[_MOST_PARAMETERS:]
    return f"{', '.join(items[:_MOST_PARAMETERS])} and {len(rest)} more" if rest[1:] else ", ".join(items)


def _shown(parameter: Parameter, name: str) -> str:
    return f"{parameter.type} {name}" if parameter.type else f"{name} ({parameter.size} bytes)"


def _parameter_changes(base: Sequence[Parameter], head: Sequence[Parameter], named: bool) -> Iterator[str]:
    def now(at: int) -> str:
        return (named and head[at].name) or f"param{at}"

    match = match_parameters(base, head)
    added = [_shown(each, now(at)) for at, each in enumerate(head) if at not in match.values()]
    removed = [
        _shown(each, (named and each.name) or f"old param{at}")
        for at, each in enumerate(base)
        if at not in match
    ]
    yield from (f"{verb} {_some(each)}" for verb, each in (("added", added), ("removed", removed)) if each)
    retyped: dict[str, list[str]] = {}
    for old, new in match.items():
        if base[old].type and head[new].type and base[old].type != head[new].type:
            retyped.setdefault(f"{base[old].type} -> {head[new].type}", []).append(now(new))
        elif base[old].size != head[new].size:
            retyped.setdefault(f"{base[old].size} -> {head[new].size} bytes", []).append(now(new))
    yield from (f"{_some(each)}: {change}" for change, each in retyped.items())
    order = list(match.values())
    if moved := [now(new) for new, expected in zip(order, sorted(order), strict=True) if new != expected]:
        yield f"reordered {_some(moved)}"


@rules.rule("signature-changed", Severity.WARNING)
def signature_changed(pair: Figures) -> Iterator[Hit]:
    """The parameters differ in number, size or type. A caller that was not rebuilt passes the wrong bytes."""
    sizes = [side.get(launch_attributes.PARAMETERS) for side in pair.attributes]
    types = [*map(names.parameter_types, pair.names)] if pair.names[0] != pair.names[1] else []
    if sizes[0] != sizes[1] or (types and all(types) and types[0] != types[1] and not pair.verdict.same):
        old, new = pair.declarations()
        message, gist = (
            "; ".join(_parameter_changes(old.parameters, new.parameters, named)) for named in (True, False)
        )
        yield Hit(
            f"parameters: {message}" if message else f"parameter sizes {sizes[0]} -> {sizes[1]}",
            gist=gist or None,
        )


@rules.rule(
    "budget-exceeded",
    Severity.ERROR,
    "the figure that the budget limits; for `min_occupancy`, the shortfall in percentage points",
)
def budget_exceeded(pair: Figures) -> Iterator[Hit]:
    """A figure, or its increase, is past a limit that you set in a budget or on the command line."""
    limit, grown = pair.increases.get(_REGISTER_LIMIT), pair.grown(pair.register_field)
    if limit is not None and grown and grown[1] - grown[0] > limit:
        message = f"{pair.register_field.replace('_', ' ')} {grown[0]} -> {grown[1]}; the limit is +{limit}"
        yield Hit(message, amount=grown[1] - grown[0], topic=_REGISTER_LIMIT)
    percent, grown = pair.increases.get(_INSTRUCTION_LIMIT), pair.grown("instructions")
    if percent is not None and grown and _percent(*grown) > percent:
        message = f"{_instructions(*grown)}; the limit is +{percent:g}%"
        yield Hit(message, amount=_percent(*grown), topic=_INSTRUCTION_LIMIT)


@rules.rule("not-analysed", Severity.ERROR)
def not_analysed(pair: Figures) -> Iterator[Hit]:
    """Something may have changed and could not be checked: a kernel with the verdict `unknown`, changed LTO-IR,
    a changed function in an unlinked object, or a limit on a figure that the input does not tell."""
    if pair.verdict is Verdict.UNKNOWN:
        yield Hit(pair.reason)
    for key, field in ((_REGISTER_LIMIT, pair.register_field), (_INSTRUCTION_LIMIT, "instructions")):
        if key in pair.increases and None in (getattr(pair.base, field), getattr(pair.head, field)):
            yield Hit(f"the limit on {field} cannot be checked: the input does not tell them", topic=key)
