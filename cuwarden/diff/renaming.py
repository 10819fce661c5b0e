"""Pairs the kernels that a change renamed or gave other template arguments, and also edited."""

from __future__ import annotations

import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cuwarden.program import names

if TYPE_CHECKING:
    from cuwarden.diff.pairing import Side
    from cuwarden.isa.model import SourceLine

_MOST_WEIGHED = 250_000
_ALIKE = 0.2
"""Of the distance between opcode counts. Beyond it, a shared word in two names does not make them one kernel."""
_RELATED = 0.5
"""The same, for two kernels whose names have the same words, or that stand in the same place of a file."""
_VALUE = re.compile(r"-?\d+[ul]*|true|false")
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])")
_EMPTY_WORDS = frozenset({"kernel", "cuda", "gpu", "k", "op", "impl", "void", "anonymous", "namespace"})


class Match(NamedTuple):
    base: Side
    head: Side
    by: str


class _Name(NamedTuple):
    template: str
    arguments: list[str]
    parameters: Sequence[str]

    @property
    def kinds(self) -> set[str]:
        """The types, functions and enumerators among its arguments, which make an instance another kernel."""
        return {each for each in self.arguments if not _VALUE.fullmatch(each)}

    @property
    def words(self) -> set[str]:
        functions = (each.partition("(")[0] for each in self.arguments if each.startswith("&"))
        text = " ".join([self.template.rpartition("::")[2], *functions])
        return {word.lower() for word in _WORD.findall(names.stem(text))} - _EMPTY_WORDS


def _name(side: Side) -> _Name:
    qualified = names.without_parameters(names.normalise(side.name))
    return _Name(*names.split_template(qualified), names.parameter_types(side.name))


def unlikeness(base: Side, head: Side) -> float:
    """From 0 for the same counts of opcodes, to 1 for none in common."""
    old, new = base.summary.mix or {}, head.summary.mix or {}
    differing = sum(abs(old.get(opcode, 0) - new.get(opcode, 0)) for opcode in old.keys() | new.keys())
    return differing / (sum(old.values()) + sum(new.values()) + 1)


def _unshared(old: Sequence[str], new: Sequence[str]) -> int:
    """How many items of the shorter list are not in the longer one, in order."""
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return min(len(old), len(new)) - sum(block.size for block in blocks)


def _could_be_one(old: _Name, new: _Name) -> bool:
    """`k<float>` may become `k<true, float>` or `k<float, float>`. With `k<int>` it shares only the template."""
    return old.kinds <= new.kinds or new.kinds <= old.kinds


def _rename(old: _Name, new: _Name) -> tuple[str, str, frozenset[str]]:
    return old.template, new.template, frozenset(new.words)


class _Renaming:
    def __init__(
        self, bases: Sequence[Side], heads: Sequence[Side], pairs: Sequence[tuple[Side, Side]]
    ) -> None:
        self._names = {side: _name(side) for side in (*bases, *heads)}
        self._taken: set[Side] = set()
        self._sides = bases, heads
        self._renames = {_rename(_name(base), _name(head)) for base, head in pairs if base.name != head.name}

    def templates(self) -> tuple[dict[str, list[Side]], dict[str, list[Side]]]:
        """The kernels of each build that have no partner yet."""
        found: tuple[dict[str, list[Side]], dict[str, list[Side]]] = defaultdict(list), defaultdict(list)
        for sides, groups in zip(self._sides, found, strict=True):
            for side in (each for each in sides if each not in self._taken):
                groups[self._names[side].template].append(side)
        return found

    def _distance(self, base: Side, head: Side) -> tuple[float, ...]:
        old, new = self._names[base], self._names[head]
        return (
            base.file != head.file,
            -len(old.words & new.words),
            _unshared(old.arguments, new.arguments),
            _unshared(old.parameters, new.parameters),
            unlikeness(base, head),
        )

    def closest(
        self, bases: Sequence[Side], heads: Sequence[Side], by: str, takes: Callable[[Side, Side], bool]
    ) -> Iterator[Match]:
        candidates = [
            (base, head)
            for base in (bases if len(bases) * len(heads) <= _MOST_WEIGHED else ())
            for head in heads
            if _could_be_one(self._names[base], self._names[head]) and takes(base, head)
        ]
        for base, head in sorted(candidates, key=lambda pair: self._distance(*pair)):
            if base not in self._taken and head not in self._taken:
                self._taken.update((base, head))
                yield Match(base, head, by)

    def alike(self, base: Side, head: Side) -> bool:
        """Small kernels all look alike, so the names must agree too. Or another instance was renamed in this way."""
        old, new = self._names[base], self._names[head]
        if _rename(old, new) in self._renames:
            return True
        shared = len(old.words & new.words)
        return (
            base.file == head.file
            and 2 * shared > min(len(old.words), len(new.words))
            and _unshared(old.parameters, new.parameters) <= len(old.parameters) // 2
            and unlikeness(base, head) <= (_RELATED if old.words == new.words else _ALIKE)
        )


def _slots(
    unpaired: Mapping[str, list[Side]], paired: Sequence[tuple[int, Side]]
) -> dict[tuple[str, int], list[str]]:
    """The unpaired templates, by their source file and the paired kernel that is defined last before them."""
    from cuwarden.diff.declarations import defined_at

    found: dict[tuple[str, int], list[str]] = defaultdict(list)
    for template, (side, *_) in unpaired.items():
        if (line := defined_at(side.image, side.summary.index)) is None:
            continue
        neighbours: list[tuple[SourceLine | None, int]] = [
            (defined_at(each.image, each.summary.index), number)
            for number, each in paired
            if each.image is side.image
        ]
        above = [(at.line, number) for at, number in neighbours if at and at.file == line.file]
        _, anchor = max((each for each in above if each[0] < line.line), default=(0, -1))
        found[posixpath.basename(line.file), anchor].append(template)
    return found


def renamed(bases: Sequence[Side], heads: Sequence[Side], pairs: Sequence[tuple[Side, Side]]) -> list[Match]:
    """Among the kernels that are left, beside the `pairs` that were found."""
    renaming, found = _Renaming(bases, heads, pairs), list[Match]()
    old, new = renaming.templates()
    kept = {*old, *(_name(base).template for base, _ in pairs)} & {
        *new,
        *(_name(head).template for _, head in pairs),
    }
    for template in (each for each in old if each in new):
        found += renaming.closest(old[template], new[template], "template", lambda _base, _head: True)

    # An instance that went from a template which is still there was not renamed.
    old, new = renaming.templates()
    gone = [side for template, sides in old.items() if template not in kept for side in sides]
    come = [side for sides in new.values() for side in sides]
    found += renaming.closest(gone, come, "likeness", renaming.alike)

    old, new = (
        {key: sides for key, sides in each.items() if key not in kept} for each in renaming.templates()
    )
    if old and new:
        anchors = [*pairs, *((each.base, each.head) for each in found)]
        before = _slots(old, [(number, base) for number, (base, _) in enumerate(anchors)])
        after = _slots(new, [(number, head) for number, (_, head) in enumerate(anchors)])
        for slot, (template, *others) in before.items():
            if not others and len(after.get(slot, ())) == 1:
                found += renaming.closest(
                    old[template],
                    new[after[slot][0]],
                    "position",
                    lambda *pair: unlikeness(*pair) <= _RELATED,
                )
    return found
