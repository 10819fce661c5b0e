"""Runs through a kernel's functions once, with nodes for values. The instruction sets fill in the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence

from cuwarden.cfg.blocks import ExitKind
from cuwarden.cfg.dataflow import solve
from cuwarden.cfg.flow import TransferKind
from cuwarden.cfg.graph import Cfg
from cuwarden.ir import logic, sums
from cuwarden.ir.graph import Operands
from cuwarden.ir.lifted import Happening, Lifted, Offset, Ordering
from cuwarden.ir.ops import Effect, Op
from cuwarden.ir.types import I64, TOKEN, Type
from cuwarden.isa.model import Instruction
from cuwarden.ssa.kernel import EXIT, RETURN, Event, KernelIr, Place, Region, Site
from cuwarden.ssa.lanes import Lanes
from cuwarden.ssa.merges import BlockState, Merges
from cuwarden.ssa.nesting import Nesting
from cuwarden.ssa.ordering import Order

Line = tuple[Instruction, Lifted]

_ACCESS = Ordering.ACCESS


class _Registers(dict[Hashable, int]):
    """What each input of a template stands for at this point of a block."""

    __slots__ = ("builder",)
    builder: Builder

    def __missing__(self, key: Hashable) -> int:
        builder = self.builder
        if isinstance(key, str):
            found = self[key] = builder.merges.entering(builder.block, key)
            return found
        if isinstance(key, Offset):
            return builder.graph.constant(key.value, I64)
        return builder.resolve(key)


class Builder(ABC):
    def __init__(self, kernel: KernelIr) -> None:
        self.kernel, self.graph = kernel, kernel.graph
        self.block, self.guard = 0, self.graph.true
        for name, cfg in kernel.calls.functions.items():
            kernel.first_block[name] = len(kernel.places)
            kernel.places += (Place(cfg, block) for block in cfg.blocks)
            if not cfg.complete:
                kernel.proof_gaps.append("a branch's targets are not known")
        self.cfg = kernel.calls.functions[kernel.calls.root]
        self.lines: dict[int, list[Line]] = {}
        """Of each block that is reached and not yet evaluated."""
        self._states = [BlockState() for _ in kernel.places]
        self.merges = Merges(kernel, self._states, self.initial, self.type_of)
        self._lanes, self._orders = Lanes(self.graph), dict[int, Order]()
        self.registers = _Registers()
        self._made: list[int] = []
        self.instruction: Instruction
        self.order: Order
        self._region: Region

    # What an instruction set provides

    @abstractmethod
    def lift(self, place: Place) -> list[Line]: ...

    @abstractmethod
    def also_written(self, place: Place, lines: Sequence[Line]) -> Iterable[str]:
        """What `execute` may write in a block beyond the statements' own results."""

    @abstractmethod
    def labels(self, cfg: Cfg) -> Iterable[int]:
        """The offsets that `region_at` will be asked for."""

    @abstractmethod
    def callees(self, place: Place) -> Sequence[str]:
        """The functions of this kernel that a block's last instruction may call, in a lasting order."""

    @abstractmethod
    def escaping(self) -> Sequence[tuple[Hashable, str]]:
        """The functions that may be entered from outside, each with what names it across builds."""

    @abstractmethod
    def type_of(self, cfg: Cfg, register: str) -> Type: ...

    @abstractmethod
    def initial(self, cfg: Cfg, register: str) -> int: ...

    @abstractmethod
    def resolve(self, key: Hashable) -> int:
        """An input of a template that is no register."""

    @abstractmethod
    def needs_care(self, place: Place) -> bool:
        """Whether even the plain computations of a block must go through `execute`."""

    @abstractmethod
    def execute(self, lifted: Lifted) -> None:
        """Of `instruction`, under `guard`. It leaves in `guard` the whole condition of a transfer."""

    def prepare(self) -> None:  # noqa: B027 - only SASS needs it
        """All is lifted, and nothing is evaluated yet."""

    def fall_off(self) -> None:  # noqa: B027 - only PTX functions can
        """The function ends without an instruction that says so."""

    # What it can use

    def read(self, register: str) -> int:
        return logic.given(self.graph, self.guard, self.registers[register])

    def write(self, register: str, value: int) -> None:
        if self.guard != self.graph.true:
            value = logic.select(self.graph, self.guard, value, self.registers[register])
        self.registers[register] = value
        self._made.append(value)

    def write_all(self, registers: Sequence[str], values: Sequence[int]) -> None:
        for register, value in zip(registers, values, strict=True):
            self.write(register, value)

    def evaluate(self, lifted: Lifted) -> Operands:
        """What a statement computes, or the inputs of its event."""
        graph, meaning, inputs = self.graph, lifted.meaning, lifted.fetch(self.registers)
        if self.guard != graph.true:
            inputs = tuple([logic.given(graph, self.guard, each) for each in inputs])
        if meaning.proof_gap:
            self.kernel.proof_gaps.append(meaning.proof_gap)
        if meaning.unknown:
            self.kernel.unknown_opcodes.append(meaning.unknown)
        return meaning.template.instantiate(graph, inputs)

    def perform(self, lifted: Lifted, happening: Happening, exposed: bool = False) -> int:
        """A statement's event, and what it writes. `exposed` is as for `Order.access`."""
        inputs, guard, op, effect = self.evaluate(lifted), self.guard, happening.op, happening.effect
        if lifted.offset:
            inputs = (sums.displaced(self.graph, inputs[0], lifted.offset), *inputs[1:])
        address = None if happening.address is None else inputs[0]
        if happening.ordering is _ACCESS:
            node = self.order.access(op, happening.type, effect, (guard, *inputs), address, exposed)
            self._record(Event(node, op, effect, self.block, self.instruction, guard, address))
        else:
            node = self.emit(op, effect, inputs, happening.ordering, happening.type, address)
        if lifted.writes:
            self.receive(lifted, happening, node)
        return node

    def receive(self, lifted: Lifted, happening: Happening, node: int) -> None:
        if happening.results:
            inputs = (node, *map(self.read, lifted.kept)) if lifted.kept else (node,)
            self.write_all(lifted.writes, happening.results.instantiate(self.graph, inputs))
        elif lifted.writes:
            self.write(lifted.writes[0], node)

    def emit(
        self,
        op: Op,
        effect: Effect,
        inputs: Sequence[int],
        ordering: Ordering = Ordering.TOTAL,
        type_: Type = TOKEN,
        address: int | None = None,
        callee: str | None = None,
    ) -> int:
        node = self.order.event(op, type_, effect, (self.guard, *inputs), ordering)
        self._record(Event(node, op, effect, self.block, self.instruction, self.guard, address, callee))
        return node

    def _record(self, event: Event) -> None:
        self._region.events.append(event)
        self.kernel.events.append(event)
        self._made.append(event.node)

    def entry_of(self, function: str) -> int:
        region = self.kernel.regions.get(self.kernel.first_block[function])
        defined = region and self.kernel.calls.functions[function].blocks
        return region.node if region and defined else self.graph.node(Op.UNDEFINED, TOKEN)

    def region_at(self, cfg: Cfg, offset: int) -> int:
        """A node for a place in the code."""
        try:
            region = self.kernel.regions.get(self.kernel.first_block[cfg.name] + cfg.block_at(offset).id)
        except KeyError:
            region = None
        return region.node if region else self.graph.node(Op.LITERAL, TOKEN, "dead code")

    # The walk

    def run(self) -> KernelIr:
        kernel, functions, written = self.kernel, self.kernel.calls.functions, dict[int, frozenset[str]]()
        reached = [kernel.first_block[name] + block for name, cfg in functions.items() for block in cfg.order]
        self.lines = {block: self.lift(kernel.places[block]) for block in reached}
        self.prepare()
        for block, lines in self.lines.items():
            own = [lifted.writes for _, lifted in lines]
            written[block] = frozenset(self.also_written(kernel.places[block], lines)).union(*own)
        if kernel.calls.shared_registers and len(functions) > 1:
            self._link_calls(written)
        for cfg in functions.values():
            self._lay_out(cfg, written)
        entries = [(None, kernel.calls.root), *self.escaping()]
        kernel.roots = [(key, kernel.first_block[name]) for key, name in entries if functions[name].blocks]
        entered = {name for _, name in entries}
        for name, cfg in functions.items():
            if cfg.blocks:
                entry = self._states[kernel.first_block[name]]
                entry.from_outside = not entry.callers or name in entered
        for block in reached:
            self._evaluate(block)
        self.merges.close()
        vars(self).clear()  # its parts refer back to it, and the collector would cost a sixth of the time
        return kernel

    def _link_calls(self, written: dict[int, frozenset[str]]) -> None:
        """Registers that a callee may write come back from its returns; the rest go round the call."""
        kernel, names = self.kernel, list(self.kernel.calls.functions)
        writes: dict[str, set[str]] = {name: set() for name in names}
        returns: dict[str, list[int]] = {name: [] for name in names}
        callers: dict[str, set[str]] = {name: set() for name in names}
        sites = {block: callees for block in written if (callees := self.callees(kernel.places[block]))}
        for block, registers in written.items():
            cfg, inner = kernel.places[block]
            writes[cfg.name] |= registers
            if inner.exit is ExitKind.RETURN:
                returns[cfg.name].append(block)
            for callee in sites.get(block, ()):
                callers[callee].add(cfg.name)

        def spread(name: str) -> list[str]:
            grown = [caller for caller in callers[name] if not writes[name] <= writes[caller]]
            for caller in grown:
                writes[caller] |= writes[name]
            return grown

        solve(names, spread)
        for block, callees in sites.items():
            state = self._states[block]
            state.clobbers = frozenset[str]().union(*(writes[callee] for callee in callees))
            state.returns = [each for callee in callees for each in returns[callee]]
            written[block] |= state.clobbers
            for callee in callees:
                self._states[kernel.first_block[callee]].callers.append(block)

    def _lay_out(self, cfg: Cfg, written: dict[int, frozenset[str]]) -> None:
        kernel, first = self.kernel, self.kernel.first_block[cfg.name]
        rank = {block: index for index, block in enumerate(cfg.order)}
        labels, latches = set(self.labels(cfg)), dict[int, list[int]]()
        for inner in cfg.order:
            block, state = cfg.blocks[inner], self._states[first + inner]
            incoming = [each for each in block.predecessors if each in rank]
            state.incoming = [first + each for each in incoming]
            state.forward = [first + each for each in incoming if rank[each] < rank[inner]]
            state.is_entry = not inner
            if len(state.forward) < len(incoming):
                latches[inner] = [each for each in incoming if rank[each] >= rank[inner]]
            before = cfg.blocks[incoming[0]] if inner and len(incoming) == 1 else None
            transfer = before.transfer if before else None
            plain = not transfer or (
                transfer.kind is TransferKind.BRANCH and not transfer.conditional and not transfer.dynamic
            )
            if before and plain and block.first not in labels:
                kernel.region_of[first + inner] = kernel.region_of[first + before.id]
                continue
            kernel.region_of[first + inner] = head = first + inner
            labelled = state.is_entry or block.first in labels
            kernel.regions[head] = Region(self.graph.node(Op.REGION, TOKEN, head), labelled=labelled)
        kernel.has_loops |= bool(latches)
        if all(cfg.dominators.dominates(header, each) for header in latches for each in latches[header]):
            nesting = Nesting(cfg, latches, {inner: written[first + inner] for inner in cfg.order})
            for inner in cfg.order:
                self._states[first + inner].nesting = nesting

    def _evaluate(self, number: int) -> None:
        kernel, graph = self.kernel, self.graph
        place = kernel.places[number]
        self.cfg, self.block, head = place.cfg, number, kernel.region_of[number]
        self._region = kernel.regions[head]
        continued = self._orders.pop(head, None)
        is_start = place.cfg.name == kernel.calls.root and not place.block.predecessors
        self.order = continued or Order(graph, self._lanes, self._region.node, is_start)
        registers = self.registers = self._states[number].current = _Registers()
        registers.builder = self
        results = kernel.results[number] = []
        quick = not self.needs_care(place)
        for instruction, lifted in self.lines.pop(number):
            if lifted.only_computes and quick:
                values = lifted.meaning.template.instantiate(graph, lifted.fetch(registers))
                if len(writes := lifted.writes) == 1:
                    registers[writes[0]] = values[0]
                elif len(writes) == 2:
                    registers[writes[0]], registers[writes[1]] = values
                else:
                    registers.update(zip(writes, values, strict=True))
                results.append(values)
                continue
            guard = registers[lifted.guard] if lifted.guard else graph.true
            self.instruction, self._made = instruction, []
            self.guard = logic.invert(graph, guard) if lifted.inverted else guard
            self.execute(lifted)
            results.append((*self._made, self.guard))
        if not place.block.transfer:
            self.instruction, self.guard = instruction, graph.true
        self._connect(place)
        if len(self._region.arms) == 1 and kernel.region_of.get(self._region.arms[0]) == head:
            self._orders[head] = self.order

    def _connect(self, place: Place) -> None:
        """Gives the region the arms of the block that was just evaluated."""
        kernel, graph, region, number, block = self.kernel, self.graph, self._region, self.block, place.block
        first, transfer = number - block.id, block.transfer
        region.last, region.condition = number, None
        is_kernel = self.cfg.name == kernel.calls.root
        by_offset = {self.cfg.blocks[each].first: first + each for each in block.successors}
        moved = transfer.returns_to if transfer else None
        onward = by_offset.get(
            block.offsets.stop if moved is None else moved, EXIT if is_kernel or not block.exit else RETURN
        )
        if transfer is None or transfer.kind in (TransferKind.CALL, TransferKind.TRAP):
            callees = self.callees(place) if transfer else ()
            region.callees = tuple(
                kernel.first_block[name] for name in callees if kernel.calls.functions[name].blocks
            )
            region.arms = (onward,)
            self._states[number].guard = self.guard if self.guard != graph.true else None
        else:
            if transfer.kind is TransferKind.BRANCH:
                taken = [
                    by_offset.get(each, EXIT if is_kernel else RETURN) for each in transfer.targets or ()
                ]
            else:
                taken = [EXIT if is_kernel or transfer.kind is TransferKind.EXIT else RETURN]
            region.arms = (*taken, onward) if transfer.conditional else tuple(taken)
        if transfer and len(region.arms) > 1:
            region.condition = self.guard if transfer.conditional else None
            chooser = region.events[-1].node if transfer.dynamic and block.exit is None else self.guard
            kernel.conditions[number] = chooser, Site(number, self.instruction)
        explicit = transfer and transfer.kind is TransferKind.RETURN and not transfer.conditional
        if RETURN in region.arms and not explicit:
            self.guard = graph.true
            self.fall_off()
        if block.exit is ExitKind.TAIL_CALL:
            kernel.proof_gaps.append("a function ends by jumping to another")


def is_jump(place: Place) -> bool:
    """Whether a block ends in a branch to a fixed target, be its opcode BRA or CALL."""
    transfer = place.block.transfer
    fixed = transfer and transfer.kind is TransferKind.BRANCH and not transfer.dynamic
    return bool(fixed and transfer and transfer.targets)
