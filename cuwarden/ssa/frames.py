"""How a SASS kernel's functions call each other and use their stack frames."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from cuwarden.binaries import elf
from cuwarden.binaries.attributes import Attribute
from cuwarden.cfg.flow import TransferKind
from cuwarden.cfg.graph import Cfg
from cuwarden.isa import abi
from cuwarden.isa.model import Instruction
from cuwarden.program import names
from cuwarden.program.sass_code import LocalAccess
from cuwarden.program.sass_module import SassModule
from cuwarden.ssa.kernel import KernelIr, Place

_LATE = ("HGMMA", "IGMMA", "QGMMA", "BGMMA")


class Frames:
    def __init__(self, kernel: KernelIr, module: SassModule, index: int) -> None:
        self._module, self._calls = module, kernel.calls
        by_code = {id(module.code(section)): section for section in module.sections(index)}
        self.sections = {name: by_code[id(cfg.code)] for name, cfg in kernel.calls.functions.items()}
        """The code section of each function."""
        self._own_sections = list(by_code.values())
        self._slots: dict[str, dict[int, tuple[str, ...]]] = {}
        self.slot_names: set[str] = set()

    @cached_property
    def _closed(self) -> bool:
        """Whether a pointer can only lead to a function of this kernel."""
        module, cubin = self._module, self._module.cubin
        undefined = any(each.type == elf.STT_FUNC and not each.section for each in cubin.symbols)
        listed = any(
            ident == Attribute.SYSCALL_OFFSETS
            for section in self._own_sections
            for ident, _ in module.records(section)
        )
        return module.complete and not cubin.relocatable and (listed or not undefined)

    def key(self, name: str) -> Hashable:
        """What a pointer to a function holds: a clone's offset, or a relocated address."""
        return (
            self._calls.functions[name].blocks[0].first,
            "" if name.startswith("$") else names.lasting(name),
        )

    def callees(self, place: Place) -> Sequence[str]:
        """None at all for a call that may leave the image."""
        transfer, functions = place.block.transfer, self._calls.functions
        if not transfer or transfer.kind is not TransferKind.CALL:
            return ()
        found = list(functions)[1:] * self._closed if transfer.callees is None else transfer.callees
        return (
            sorted(found, key=lambda name: repr(self.key(name)))
            if all(name in functions for name in found)
            else ()
        )

    def leaves_image(self, place: Place) -> bool:
        transfer = place.block.transfer
        return bool(transfer and transfer.kind is TransferKind.CALL and not self.callees(place))

    def calls_other_code(self, place: Place) -> bool:
        """Whether a call may leave the image for anything but the driver's functions."""
        targets = place.block.transfer.callees if place.block.transfer else ()
        return self.leaves_image(place) and not abi.DRIVER_FUNCTIONS.issuperset(targets or ["?"])

    @cached_property
    def clobbered(self) -> Sequence[str]:
        """By a call that leaves the image."""
        mentioned, arch = dict.fromkeys((*abi.RESULT, *self.registers)), self._module.image.arch
        return [each for each in mentioned if not abi.is_callee_saved(each, arch)]

    @cached_property
    def escaping(self) -> list[tuple[Hashable, str]]:
        functions, called, is_open = self._calls.functions, set[str](), False
        for cfg in functions.values() if len(functions) > 1 else ():
            for place in (Place(cfg, cfg.blocks[block]) for block in cfg.order):
                called.update(self.callees(place))
                is_open |= self.calls_other_code(place)
        # A clone that nothing calls is there only for its address, which matters to no other kernel's code.
        found = (name for name in list(functions)[1:] if is_open or name not in called)
        return sorted(((self.key(name), name) for name in found), key=repr)

    def escapes(self, name: str) -> bool:
        return name in self._escaping_names

    @cached_property
    def _escaping_names(self) -> frozenset[str]:
        return frozenset(name for _, name in self.escaping)

    @cached_property
    def returned(self) -> tuple[str, ...]:
        """The registers in which a function may leave something for a caller outside the image."""
        if any(call.callee not in self.sections for call in self._calls.calls):
            return self.registers
        callees = list(self._calls.functions.values())[1:]
        return tuple(
            sorted(
                {
                    name
                    for cfg in callees
                    for each in cfg.instructions()
                    for name in cfg.code.effects(each).defs
                }
            )
        )

    @cached_property
    def registers(self) -> tuple[str, ...]:
        """All that the kernel mentions."""
        found: set[str] = set()
        for cfg in self._calls.functions.values():
            for effects in map(cfg.code.effects, cfg.instructions()):
                found.update(effects.uses, effects.defs)
        return tuple(sorted(found))

    @cached_property
    def late(self) -> tuple[str, ...]:
        """Registers that a warpgroup operation uses until a later wait."""
        found = (
            cfg.code.effects(each)
            for cfg in self._calls.functions.values()
            for each in cfg.instructions()
            if each.opcode in _LATE
        )
        return tuple(sorted({name for each in found for name in each.uses | each.defs if name[0] == "R"}))

    def slots(self, cfg: Cfg, instruction: Instruction) -> Sequence[str]:
        """Names for the stack words that a spill moves; none for any other access."""
        if cfg.name not in self._slots:
            accesses = self._spills(cfg)
            self._slots[cfg.name] = {
                each.offset: tuple(f"{cfg.name}+{(each.slot or 0) + at}" for at in range(0, each.width, 4))
                for each in accesses
            }
            self.slot_names.update(*self._slots[cfg.name].values())
        return self._slots[cfg.name].get(instruction.offset, ())

    def _spills(self, cfg: Cfg) -> list[LocalAccess]:
        """Accesses to words of the frame that nothing else can touch."""
        section, own = self.sections[cfg.name], {each.offset: each for each in cfg.instructions()}
        everywhere = list(self._module.code(section).local_accesses())
        accesses = [each for each in everywhere if each.offset in own]
        if not accesses or self._calls.recursive or any(call.callee is None for call in self._calls.calls):
            return []
        chosen = self._module.spills(section)
        if chosen is not None and chosen.isdisjoint(own):
            return []
        effects = {offset: cfg.code.effects(each) for offset, each in own.items()}
        moves = [offset for offset, each in effects.items() if abi.STACK_POINTER in each.defs]
        # The stack pointer is set before the first access, and given back only on the way out.
        for offset in moves:
            block = cfg.block_at(offset)
            inside = [each.offset for each in accesses if each.offset in block.offsets]
            opening = block.id == 0 and not block.predecessors and offset < min(inside, default=offset + 1)
            if not opening and (block.successors or offset < max(inside, default=0)):
                return []
        if chosen is None:  # unmarked: only if no pointer into the frame is ever made
            plain = {each.offset for each in accesses if each.slot is not None}.union(moves)
            alone = len(accesses) == len(everywhere) and len(set(self.sections.values())) == 1
            leaks = any(
                abi.STACK_POINTER in each.uses and offset not in plain for offset, each in effects.items()
            )
            chosen = frozenset(
                plain
                if alone and not leaks and all(call.callee in self.sections for call in self._calls.calls)
                else ()
            )
        usable = [
            each
            for each in accesses
            if each.offset in chosen and each.slot is not None and each.width >= 4 and not each.slot % 4
        ]
        kept = {each.offset for each in usable}
        others = {
            (each.slot + at) // 4
            for each in accesses
            if each.offset not in kept and each.slot is not None
            for at in range(each.width)
        }
        clash = any(((each.slot or 0) + at) // 4 in others for each in usable for at in range(each.width))
        return (
            []
            if clash or any(each.offset in chosen and each.offset not in kept for each in accesses)
            else usable
        )
