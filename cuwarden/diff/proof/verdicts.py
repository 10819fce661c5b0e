"""The verdict on two kernels whose instructions can be read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from cuwarden.cfg.calls import CallGraph
from cuwarden.diff.proof import equivalence
from cuwarden.diff.results import Verdict
from cuwarden.ir.graph import Graph
from cuwarden.ir.ops import Op
from cuwarden.isa import word as words
from cuwarden.isa.effects import Space
from cuwarden.isa.model import Instruction, symbols_in
from cuwarden.program.module import Module
from cuwarden.program.resources import Resources
from cuwarden.ssa.building import build, work
from cuwarden.ssa.kernel import KernelIr
from cuwarden.ssa.shape import Shape

_FOOTPRINT = {
    "stack_bytes": "stack",
    "stack_unbounded": "stack",
    "shared_bytes": "shared memory",
    "dynamic_shared_bytes": "shared memory",
    "spill_store_bytes": "spills",
    "spill_load_bytes": "spills",
}
_MIXING_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Subject:
    """One side of a pair, opened."""

    module: Module
    index: int
    resources: Resources
    graph: Graph = field(default_factory=Graph)
    """To explain a change, both sides must share one."""
    renumbered: Mapping[int, int] | None = None
    earlier: KernelIr | None = None
    """These two are as for `build`."""

    @cached_property
    def calls(self) -> CallGraph:
        return self.module.call_graph(self.index)

    @cached_property
    def kernel(self) -> KernelIr:
        return build(self.module, self.index, self.graph, self.renumbered, self.earlier, self.calls)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.kernel)

    @cached_property
    def attributes(self) -> Mapping[str, str] | None:
        found, image = self.module.attributes(self.index), self.module.image
        if found is None:
            return None
        tuning = (
            {"Triton metadata": str(replace(image.triton, shared_bytes=0, num_stages=None))}
            if image.triton
            else {}
        )
        return {**found, **tuning, "architecture": str(image.arch)}

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [each for cfg in self.kernel.calls.functions.values() for each in cfg.instructions()]


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    reason: str
    same_code: bool = False
    """The value graphs are equal, so only data, attributes or resources differ."""
    reordered: bool = False


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{name}: {old.get(name, 'none')} -> {new.get(name, 'none')}"


def _footprint(base: Subject, head: Subject) -> list[str]:
    """A figure that one side cannot tell is no difference."""
    pairs = (
        (label, getattr(base.resources, name), getattr(head.resources, name))
        for name, label in _FOOTPRINT.items()
    )
    return list(dict.fromkeys(label for label, old, new in pairs if old != new and None not in (old, new)))


def _same_text(base: Subject, head: Subject) -> bool:
    """Symbols aside, which the graphs compare by what they stand for."""

    def text(instruction: Instruction) -> Hashable:
        statement = instruction.statement
        return statement.canonical(dict.fromkeys((each.name for each in symbols_in(statement.operands)), ""))

    return len(base.instructions) == len(head.instructions) and all(
        old.offset == new.offset
        and old.targets == new.targets
        and (old.statement is new.statement or old.statement == new.statement or text(old) == text(new))
        for old, new in zip(base.instructions, head.instructions, strict=True)
    )


def _hidden_bits(base: Subject, head: Subject) -> int:
    """Where the text is the same, the bits that differ in any word."""
    found = 0
    for old, new in zip(base.instructions, head.instructions, strict=True):
        if old.word is not None and new.word is not None:
            found |= old.word ^ new.word
    return found


def _same_data(base: Subject, head: Subject, everything: bool) -> bool:
    """`everything` includes what no result depends on, such as the file name that an assert reports."""
    nodes = [list(side.kernel.reads) if everything else side.shape.live for side in (base, head)]
    old, new = (
        equivalence.reached_data(side.kernel, each) for side, each in zip((base, head), nodes, strict=True)
    )
    certain = [{name for name, sure in side.items() if sure} for side in (old, new)]
    return (
        certain[0] == certain[1]
        and not any(equivalence.changed_data(base.kernel, head.kernel, old, new))
        and equivalence.same_windows(base.kernel, head.kernel, *nodes)
    )


def _of_equal_graphs(base: Subject, head: Subject) -> Decision:
    def decided(verdict: Verdict, reason: str) -> Decision:
        return Decision(verdict, reason, same_code=True)

    if footprint := _footprint(base, head):
        return decided(Verdict.STRUCTURAL, f"the same code with other {' and '.join(footprint)}")
    if base.attributes is None or head.attributes is None:
        return decided(
            Verdict.UNKNOWN,
            "the instructions agree, but a listing without data and attributes proves nothing",
        )
    if not _same_data(base, head, everything=False) or base.kernel.extras != head.kernel.extras:
        return decided(Verdict.SEMANTIC, "the same code with other data")
    for name in equivalence.misaligned(base.kernel, head.kernel):
        old, new = (side.kernel.alignments[name] for side in (base, head))
        return decided(
            Verdict.SEMANTIC,
            f"alignment of {name}: {old} -> {new} bytes, and the kernel accesses more than {min(old, new)} at once",
        )
    if attributes := list(_differences(base.attributes, head.attributes)):
        return decided(Verdict.SEMANTIC, "; ".join(attributes))
    same_text = _same_text(base, head)
    bits = _hidden_bits(base, head) if same_text else 0
    if bits >> words.SCHEDULE_SHIFT and not bits & words.OPERATION_MASK:
        return decided(Verdict.SEMANTIC, "only stall counts, scoreboards or reuse flags differ")
    if proof_gaps := base.kernel.proof_gaps + head.kernel.proof_gaps:
        return decided(Verdict.UNKNOWN, f"it looks the same, but {proof_gaps[0]}")
    if (
        same_text
        and not bits
        and base.resources == head.resources
        and base.kernel.hints == head.kernel.hints
        and equivalence.congruent_throughout(base.shape, head.shape)
        and _same_data(base, head, everything=True)
    ):
        return decided(Verdict.IDENTICAL, "the same instructions and data")
    if unknown_opcodes := base.kernel.unknown_opcodes + head.kernel.unknown_opcodes:
        return decided(
            Verdict.UNKNOWN, f"it looks the same, but the effects of {unknown_opcodes[0]} are not known"
        )
    if bits and not _explained_by_descriptors(base, head):
        return decided(Verdict.SEMANTIC, "instruction bits differ that the disassembler does not show")
    return decided(Verdict.EQUIVALENT, "the same dataflow")


def _explained_by_descriptors(base: Subject, head: Subject) -> bool:
    """On sm_80 to sm_89 equal text can read other registers, and a relocated field holds its addend."""
    pairs = zip(base.instructions, head.instructions, strict=True)
    effects = [side.kernel.places[0].cfg.code.effects for side in (base, head)]
    return all(
        effects[0](old).hidden_reads != effects[1](new).hidden_reads or any(symbols_in(old.operands))
        for old, new in pairs
        if ((old.word or 0) ^ (new.word or 0)) & words.OPERATION_MASK
    )


def _same_skeleton(base: Shape, head: Shape) -> bool:
    """Whether they have alike regions, each by its own events and its neighbours', however a condition is put."""
    if len(base.order) != len(head.order):
        return False
    numbers: dict[Hashable, int] = {}
    found, steering = [], Op.STEERING
    for shape in (base, head):
        events = (shape.kernel.regions[first].events for first in shape.order)
        counts = (
            Counter(
                [(each.op, each.effect.space, each.effect.width) for each in own if each.op is not steering]
            )
            for own in events
        )
        marks = [numbers.setdefault(frozenset(each.items()), len(numbers)) for each in counts]
        for _ in range(_MIXING_ROUNDS):
            marks = [
                numbers.setdefault(
                    (mark, *sorted([marks[arm] if arm >= 0 else arm for arm in arms])), len(numbers)
                )
                for mark, arms in zip(marks, shape.arms, strict=True)
            ]
        found.append(Counter(marks))
    return found[0] == found[1]


def of_equal_bytes(base: Subject, head: Subject) -> Decision | None:
    """For two whose code and all the data that it reads are the same bytes. None if that does not settle it."""
    if base.attributes is None or head.attributes is None or _footprint(base, head):
        return None
    if attributes := list(_differences(base.attributes, head.attributes)):
        return Decision(Verdict.SEMANTIC, "; ".join(attributes), same_code=True)
    return (
        Decision(Verdict.IDENTICAL, "the same instructions and data", True)
        if base.resources == head.resources
        else None
    )


def decide(base: Subject, head: Subject) -> Decision:
    shapes = base.shape, head.shape
    base.graph.forget()
    # What differs in any order differs in this one too. The test that is likelier to settle it comes first.
    in_any_order = cache(partial(equivalence.congruent, *shapes, ordered=False))
    if (len(base.instructions) == len(head.instructions) or in_any_order()) and equivalence.congruent(
        *shapes
    ):
        return _of_equal_graphs(base, head)
    if in_any_order():
        if any(each.effect.space is Space.SHARED for each in base.kernel.events):
            graph = Graph()
            old, new = (replace(side, graph=graph, earlier=side.kernel) for side in (base, head))
            if equivalence.congruent(old.shape, new.shape):
                return _of_equal_graphs(old, new)
        return Decision(
            Verdict.STRUCTURAL, "the same operations, with one moved across a dependency", reordered=True
        )
    if (base.attributes is None or head.attributes is None) and _same_text(base, head):
        return Decision(
            Verdict.UNKNOWN,
            "the instructions are equal, but a listing without data and attributes proves nothing",
            True,
        )
    if footprint := _footprint(base, head):
        return Decision(Verdict.STRUCTURAL, f"other {' and '.join(footprint)}")
    if not _same_skeleton(base.shape, head.shape):
        return Decision(Verdict.STRUCTURAL, "other control flow or memory operations")
    if len(base.instructions) != len(head.instructions) and work(base.instructions) != work(
        head.instructions
    ):
        return Decision(Verdict.STRUCTURAL, "instructions were added or removed")
    return Decision(Verdict.SEMANTIC, "same instruction count; a constant, operation or operand differs")
