"""Which argument of the head stands for which of the base, so that one guess is the same launch on both."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cuwarden.analysis.dividers import DIVISOR
from cuwarden.differential.wiring import Wiring
from cuwarden.launch.values import storage
from cuwarden.sanitizer import signatures
from cuwarden.sanitizer.roles import Field, Role, Roles, Target
from cuwarden.sanitizer.subject import Subject

_BEAM = 48
_UNMATCHED, _OUT_OF_ORDER, _OTHER_TYPE, _OTHER_ROLE, _OTHER_NAME = 1.2, 0.1, 0.5, 0.25, 1.0
"""Costs, beside 0 to 1 for how unlike the uses of two arguments are."""
_BYTES = (None, "int8", "uint8")


@dataclass(frozen=True, slots=True)
class Signature:
    wiring: Wiring
    roles: Roles
    named: bool
    """Whether its names are those of the source that it was built from."""

    @property
    def subject(self) -> Subject:
        return self.wiring.subject

    @property
    def declared(self) -> list[signatures.Declared | None]:
        return signatures.declared_types(self.subject.name, len(self.subject.parameters))

    def members(self, parameter: int) -> list[Field]:
        return [each for each in self.roles.fields if each.parameter == parameter]


@dataclass(frozen=True, slots=True)
class Matching:
    """Matched fields have one name, type and role on both sides, and so have their buffers."""

    base: Roles
    head: Roles
    added: tuple[Field, ...]
    """Those that only the head has, and uses."""
    removed: tuple[Field, ...]
    certain: bool
    """No other matching is as likely, so a difference is the kernel's."""


def _kind(field: Field) -> Role | None:
    return None if field.is_integer else field.role


def _size(dtype: str | None) -> int:
    return storage(dtype).itemsize if dtype else 0


def _kinds_agree(base: Signature, head: Signature, old: int, new: int) -> bool:
    """By their declared types, or for a C name by their use."""
    ours, theirs = base.declared[old], head.declared[new]
    if ours and theirs and (ours.dtype or ours.is_pointer) and (theirs.dtype or theirs.is_pointer):
        if ours.is_pointer or theirs.is_pointer:
            either = ours.dtype in _BYTES or theirs.dtype in _BYTES
            return ours.is_pointer == theirs.is_pointer and (
                either or _size(ours.dtype) == _size(theirs.dtype)
            )
        return ("float" in str(ours.dtype)) == ("float" in str(theirs.dtype))
    return base.subject.parameters[old][1] == head.subject.parameters[new][1]


def _whole_parameters(base: Signature, head: Signature) -> dict[int, int]:
    """By the base's position, the head's: for those that have one name, or where the signature is the same."""
    ours, theirs = base.subject, head.subject
    by_name = {
        old: theirs.names.index(name)
        for old, name in enumerate(ours.names)
        if base.named and head.named and name in theirs.names
    }
    in_place = all(old == new for old, new in by_name.items())
    if in_place and ours.parameters == theirs.parameters and base.declared == head.declared:
        return {each: each for each in range(len(ours.parameters))}

    def alike(old: int, new: int) -> bool:
        scalars = len(base.members(old)) == len(head.members(new)) == 1
        return (scalars or ours.parameters[old][1] == theirs.parameters[new][1]) and _kinds_agree(
            base, head, old, new
        )

    return {old: new for old, new in by_name.items() if alike(old, new)}


def _segments(ours: Sequence[Field], theirs: Sequence[Field]) -> Iterator[tuple[list[Field], list[Field]]]:
    """The builds may divide a struct into fields differently. This cuts it where both do."""
    cuts = sorted({each.offset for each in ours} & {each.offset for each in theirs})
    for start, end in itertools.pairwise([*cuts, 1 << 32]):
        old, new = ([each for each in side if start <= each.offset < end] for side in (ours, theirs))
        yield old, new


def _as(own: Field, model: Field, name: str, *, retyped: bool = True) -> Field:
    """Keeps what the analysis of its own build attached to a field."""
    dtype = model.dtype if retyped else own.dtype
    return replace(own, name=name, dtype=dtype, role=model.role, axis=model.axis, scales=model.scales)


def _knows_better(ours: Sequence[Field], theirs: Sequence[Field]) -> bool:
    """Whether the head shows more of what some bytes are for than the base does."""
    old, new = ({each.role for each in side} for side in (ours, theirs))
    return old == {Role.UNUSED} or (Role.POINTER in new and Role.POINTER not in old)


class _Aligner:
    """Gathers both builds' fields under the head's names."""

    def __init__(self, base: Signature, head: Signature) -> None:
        self._sides = base, head
        self._fields: tuple[list[Field], list[Field]] = [], []
        self._targets: tuple[dict[str, Target], dict[str, Target]] = {}, {}

    def _target(self, name: str, own: Sequence[Field], model: int) -> None:
        """`own` has each side's field, and `model` is the side whose buffer both get."""
        found = [side.roles.targets.get(each.name) for side, each in zip(self._sides, own, strict=True)]
        chosen, other = found[model], found[1 - model]
        if chosen is None:
            return
        if other and chosen.dtype in _BYTES and other.dtype not in _BYTES:
            chosen = other
        for targets, target in zip(self._targets, found, strict=True):
            targets[name] = replace(
                target or chosen,
                name=name,
                dtype=chosen.dtype,
                indexes_global=chosen.indexes_global,
                indexes_shared=chosen.indexes_shared,
                holds_pointers=chosen.holds_pointers,
                holds_sizes=chosen.holds_sizes,
            )

    def pair(self, old: Field, new: Field, name: str) -> None:
        model = int(_knows_better([old], [new]))
        for fields, own in zip(self._fields, (old, new), strict=True):
            same = _as(own, (old, new)[model], name, retyped=old.size == new.size)
            fields.append(replace(same, fixed=new.fixed if old.fixed is None else old.fixed))
        self._target(name, (old, new), model)

    def parameter(self, old: int, new: int, name: str) -> None:
        ours, theirs = (side.members(at) for side, at in zip(self._sides, (old, new), strict=True))
        if len(ours) == len(theirs) == 1:
            self.pair(ours[0], theirs[0], name)
            return
        for segment in _segments(ours, theirs):
            model = int(_knows_better(*segment))
            for field in segment[model]:
                label = (
                    name
                    if len(segment[model]) == len((ours, theirs)[model]) == 1
                    else f"{name}+{field.offset}"
                )
                own = [
                    max((each for each in side if each.offset <= field.offset), key=lambda each: each.offset)
                    for side in segment
                ]
                for fields, each in zip(self._fields, own, strict=True):
                    fields.append(replace(_as(each, field, label), offset=field.offset, fixed=field.fixed))
                self._target(label, own, model)

    def alone(self, side: int, field: Field, name: str) -> Field:
        self._fields[side].append(renamed := replace(field, name=name))
        if target := self._sides[side].roles.targets.get(field.name):
            self._targets[side][name] = replace(target, name=name)
        return renamed

    def roles(self, side: int) -> Roles:
        original, chained = self._sides[side].roles, dict[str, Target]()
        # Both builds get every buffer that a pointer in memory may lead to, as the base has it.
        for roles in (each.roles for each in self._sides):
            for name in (each for each in roles.chained.values() if each not in chained):
                own = original.targets.get(name)
                chained[name] = replace(roles.targets[name], loaded=own.loaded if own else 0)
        fields = sorted(self._fields[side], key=lambda each: (each.parameter, each.offset))
        return replace(original, fields=tuple(fields), targets=self._targets[side] | chained)


def _unlikeness(base: Signature, head: Signature, old: Field, new: Field) -> float | None:
    """None where they cannot stand for each other."""
    whole = len(base.members(old.parameter)) == len(head.members(new.parameter)) == 1
    if _kind(old) != _kind(new) or (
        whole and old.role is Role.POINTER and not _kinds_agree(base, head, old.parameter, new.parameter)
    ):
        return None
    ours, theirs = (
        side.wiring.uses_of((side.subject.parameters[each.parameter][0] + each.offset) & ~3)
        for side, each in ((base, old), (head, new))
    )
    cost = 1 - (ours & theirs).total() / max((ours | theirs).total(), 1)
    dtypes = {
        side.roles.targets[each.name].dtype if each.role is Role.POINTER else each.dtype
        for side, each in ((base, old), (head, new))
    }
    cost += _OTHER_TYPE * (len(dtypes) > 1) + _OTHER_ROLE * (old.role != new.role)
    if (old.fixed is None) != (new.fixed is None) and DIVISOR not in (old.fixed, new.fixed):
        return None  # the multiplier or the shift of a prepared division
    if not whole and old.name.partition("+")[0] == new.name.partition("+")[0] and base.named:
        cost -= _OTHER_NAME
    return cost + _OTHER_NAME * (whole and base.named and head.named)


def _assignments(
    base: Signature, head: Signature, ours: Sequence[Field], theirs: Sequence[Field]
) -> list[dict[int, int]]:
    """By a beam search, the likeliest first. Each gives, by position in `theirs`, the position in `ours`."""
    beam: list[tuple[float, dict[int, int]]] = [(0, {})]
    for new, field in enumerate(theirs):
        costs = {
            old: cost
            for old, each in enumerate(ours)
            if (cost := _unlikeness(base, head, each, field)) is not None
        }
        grown = [(total + 2 * _UNMATCHED, chosen) for total, chosen in beam]
        for total, chosen in beam:
            taken = set(chosen.values())
            for old in costs.keys() - taken:
                crossed = sum(each > old and _kind(ours[each]) == _kind(field) for each in taken)
                grown.append((total + costs[old] + _OUT_OF_ORDER * crossed, {**chosen, new: old}))
        beam = sorted(grown, key=lambda each: (each[0], sorted(each[1].items())))[:_BEAM]
    return [chosen for _, chosen in beam]


def _old_name(base: Signature, head: Signature, field: Field) -> str:
    taken = any(each.name == field.name for each in head.roles.fields)
    return field.name if base.named and not taken else f"old_{field.name.replace('param', 'arg')}"


def matchings(base: Signature, head: Signature) -> Iterator[Matching]:
    """The likeliest first."""
    whole: Mapping[int, int] = _whole_parameters(base, head)
    rest = (
        [each for each in base.roles.fields if each.parameter not in whole],
        [each for each in head.roles.fields if each.parameter not in whole.values()],
    )
    ours, theirs = ([each for each in side if each.role is not Role.UNUSED] for side in rest)
    options = _assignments(base, head, ours, theirs)
    complete = [each for each in options if len(each) == len(theirs)]
    only_moved = len(ours) == len(theirs) and not (base.named and head.named)
    for chosen in options:
        aligner = _Aligner(base, head)
        for old, new in whole.items():
            aligner.parameter(old, new, head.subject.names[new])
        paired = sorted(
            ((ours[old], theirs[new]) for new, old in chosen.items()), key=lambda each: ours.index(each[0])
        )
        for before, after in paired:
            aligner.pair(before, after, after.name)
        matched = {each for pair in paired for each in pair}
        removed = [
            aligner.alone(0, each, _old_name(base, head, each)) for each in rest[0] if each not in matched
        ]
        added = [aligner.alone(1, each, each.name) for each in rest[1] if each not in matched]
        yield Matching(
            aligner.roles(0),
            aligner.roles(1),
            tuple(each for each in added if each.role is not Role.UNUSED),
            tuple(each for each in removed if each.role is not Role.UNUSED),
            complete == [chosen] and (only_moved or not theirs),
        )
