"""From a SASS statement to its `Lifted`. Each form is lifted once, and each distinct statement bound to it once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, cast

from cuwarden.ir.graph import Graph
from cuwarden.ir.lifted import Happening, Lifted, Meaning
from cuwarden.ir.ops import Op
from cuwarden.ir.sass import events, floats, operands
from cuwarden.ir.sass.form import HIDDEN, Form, Place
from cuwarden.ir.sass.lifters import LIFTERS
from cuwarden.ir.sass.operands import Part, Split
from cuwarden.ir.template import Picker, picker, template_of
from cuwarden.ir.types import F32, F64, I32, TOKEN
from cuwarden.ir.value import UnliftedError, Value, require
from cuwarden.isa import sass, sass_widths
from cuwarden.isa.arch import Arch
from cuwarden.isa.effects import Action, Category, Effects, Space
from cuwarden.isa.model import Address, Instruction, Label, Operand, Register, Statement, Symbol
from cuwarden.isa.word import OPERATION_MASK

LABELLED = ("BSSY", "WARPSYNC")
"""Their label is where lanes meet again. That of any other instruction is left to the control-flow graph."""
_REMEMBERED = 40_000
_FLOATS = {Category.FP16: floats.HALVES, Category.FP32: F32, Category.FP64: F64}


def _computation(form: Form) -> Meaning:
    try:
        require(form.opcode in LIFTERS)
        LIFTERS[form.opcode](form)
        require(not form.unused)
    except UnliftedError:
        form.written.clear()
        if form.effects.action is Action.LOAD:  # some modes of `LDC` take the bank from the index
            form.unknown = form.statement.mnemonic
    floats.declare(form, Op.INTRINSIC, None, _FLOATS.get(sass.category(form.statement.opcode)))
    written = [pair for at, value in sorted(form.written.items()) for pair in form.distribute(at, value)]
    template = template_of(form.graph, [value.node for _, value in written])
    return Meaning(template, tuple(place for place, _ in written), None, (), form.proof_gap, form.unknown)


def _event_inputs(form: Form, address: int | None, has_descriptor: bool) -> list[Value]:
    opcode, operands = form.statement.opcode, form.operands
    read = [at for at in form.read if opcode in LABELLED or not isinstance(operands[at], Label)]
    if form.effects.action is Action.CONTROL and opcode not in (*LABELLED, "BSYNC", "BREAK"):
        read = [at for at in read if not sass_widths.is_predicate(operands[at])]  # those are its condition
    inputs = [] if address is None else [form.address(address)]
    inputs += form.inputs(at for at in read if at != address)
    places = [(HIDDEN, 0)] * has_descriptor + [(at, 1) for at in form.descriptors(read)]
    descriptors = [form.hole((at, part, index)) for at, part in places for index in (0, 1)]
    return [*inputs, form.leaf(Op.DESCRIPTOR, TOKEN, None, descriptors)] if descriptors else inputs


def _event(form: Form, has_descriptor: bool) -> Meaning:
    address = next((at for at in reversed(form.read) if isinstance(form.operands[at], Address)), None)
    template = template_of(form.graph, [each.node for each in _event_inputs(form, address, has_descriptor)])
    kept = [at for at in range(len(form.operands)) if form.is_kept(at)]
    whole = len(kept) == 1 and form.effects.outputs == set(kept)
    type_, graph = form.type_of(kept[0]) if whole else TOKEN, Graph()
    node = Value(graph, graph.node(Op.HOLE, type_))
    written: list[tuple[Place, Value]] = []
    for at in kept:
        written += form.distribute(at, node if whole else node.deferred(Op.RESULT, form.type_of(at), at))
    results = None if type_ is I32 or not kept else template_of(graph, [value.node for _, value in written])
    event = Happening(
        events.operation(form.statement, form.effects),
        events.effect(form),
        events.ordering(form.statement, form.effects),
        type_,
        address,
        results,
    )
    unknown = form.statement.opcode if form.effects.action is Action.UNKNOWN else form.unknown
    return Meaning(template, tuple(place for place, _ in written), event, (), form.proof_gap, unknown)


def meaning_of(statement: Statement, effects: Effects, has_descriptor: bool = False) -> Meaning:
    """`has_descriptor` says whether the word names one that the text does not show."""
    form = Form(statement, effects)
    if effects.action is Action.PURE or (effects.action is Action.LOAD and effects.space is Space.CONSTANT):
        return _computation(form)
    return _event(form, has_descriptor)


class SassLifter:
    """For one architecture."""

    def __init__(self, arch: Arch) -> None:
        self._arch = arch
        self._reads_words = arch.major == 8
        # Each of the first two holds the object whose id is its key, so that the id is not used again.
        self._statements: dict[Hashable, tuple[Statement, Lifted]] = {}
        self._operands: dict[int, tuple[Operand, int, tuple[Part, ...]]] = {}
        self._forms: dict[Hashable, int] = {}
        self._meanings: dict[Hashable, Meaning] = {}

    def lift(self, statement: Statement, word: int | None) -> Lifted:
        key = (id(statement), word and word & OPERATION_MASK) if self._reads_words else id(statement)
        found = self._statements.get(key)
        if found is None:
            if len(self._statements) > _REMEMBERED:
                for each in (self._statements, self._operands, self._forms, self._meanings):
                    each.clear()
            found = self._statements[key] = statement, self._bind(statement, word)
        return found[1]

    def lift_all(self, instructions: Iterable[Instruction]) -> list[tuple[Instruction, Lifted]]:
        if self._reads_words:
            return [(each, self.lift(each.statement, each.word)) for each in instructions]
        known = self._statements.get
        return [
            (each, found[1] if (found := known(id(each.statement))) else self.lift(each.statement, each.word))
            for each in instructions
        ]

    def _split(self, operand: Operand) -> tuple[Operand, int, tuple[Part, ...]]:
        found: Split = operands.split(operand)
        entry = self._operands[id(operand)] = (
            operand,
            self._forms.setdefault(found.form, len(self._forms)),
            found.parts,
        )
        return entry

    def _bind(self, statement: Statement, word: int | None) -> Lifted:
        known, unprinted = self._operands, sass.unprinted(statement, self._arch, word)
        split = [known.get(id(each)) or self._split(each) for each in statement.operands]
        parts: list[Sequence[Part]] = [each[2] for each in split]
        variant = unprinted and (bool(unprinted.descriptor), unprinted.is_missing)
        key = statement.opcode, statement.modifiers, variant, *[each[1] for each in split]
        if (meaning := self._meanings.get(key)) is None:
            lowest = _with_room(statement)
            meaning = meaning_of(
                lowest, sass.effects(lowest, self._arch, word), bool(unprinted and unprinted.descriptor)
            )
            if unprinted and unprinted.is_missing:
                meaning = replace(
                    meaning, unknown=f"{statement.opcode} with a descriptor that the listing does not show"
                )
            self._meanings[key] = meaning
        parts.append([unprinted.descriptor if unprinted else ()])
        inputs, fetch = _shared(_resolved(meaning.template.holes, parts))
        writes, _ = _shared(_resolved(meaning.targets, parts))
        guard, event = statement.guard, meaning.event
        name = "" if guard is None or guard.name in operands.TRUTHS else guard.name
        offset = (
            0
            if event is None or event.address is None
            else getattr(statement.operands[event.address], "offset", 0)
        )
        return Lifted(
            meaning,
            inputs,
            fetch,
            writes,
            name,
            guard is not None and guard.negated,
            meaning.only_computes and not guard,
            offset,
        )


@lru_cache(4096)
def _shared(keys: tuple[Any, ...]) -> tuple[tuple[Any, ...], Picker]:
    """Many statements read or write the same registers."""
    return keys, picker(keys)


def _resolved(places: Sequence[Any], parts: Sequence[Sequence[Part]]) -> tuple[Any, ...]:
    return tuple([each if each.__class__ is str else parts[each[0]][each[1]][each[2]] for each in places])


def _with_room(statement: Statement) -> Statement:
    """The tables cut a run of registers short at the end of the file. A form must not depend on that."""
    return replace(statement, operands=tuple(map(_lowest, statement.operands)))


def _lowest(operand: Operand) -> Operand:
    if isinstance(operand, Register) and len(operands.run_from(operand.name)) > 1:
        return replace(operand, name=f"{operand.name.rstrip('0123456789')}0")
    if isinstance(operand, Address):
        terms = tuple(cast("Register | Symbol", _lowest(each)) for each in operand.terms)
        return replace(operand, terms=terms)
    return operand


lifter_for = cache(SassLifter)
