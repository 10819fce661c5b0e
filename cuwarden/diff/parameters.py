"""Matches the parameters of two builds of a kernel, where some were added, removed, renamed or reordered."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_QUALIFIERS = re.compile(r"\s*\b(?:const|volatile|restrict)\b")
_INTEGER = re.compile(r"(?:(?:un)?signed )?(?:char|short|int|long|long long)")
_FLOATS = frozenset({"float", "double", "__half", "__nv_bfloat16"})


@dataclass(frozen=True, slots=True)
class Parameter:
    """A name needs the source, and a type needs a mangled name."""

    name: str | None = None
    type: str | None = None
    size: int | None = None

    @property
    def bare_type(self) -> str | None:
        return self.type and _QUALIFIERS.sub("", self.type).strip()

    @property
    def kind(self) -> str | None:
        """What survives a change of width or of element type."""
        bare = self.bare_type or ""
        if bare.endswith("*"):
            return "pointer"
        return "integer" if _INTEGER.fullmatch(bare) else "float" if bare in _FLOATS else self.bare_type


def _affinity(old: Parameter, new: Parameter) -> int:
    """0 for two that cannot be the same parameter."""
    if old.type is None or new.type is None:
        return 2 if old.size == new.size else 0
    return 4 if old.type == new.type else 3 if old.bare_type == new.bare_type else int(old.kind == new.kind)


def _in_order(
    base: Sequence[Parameter], head: Sequence[Parameter], olds: Sequence[int], news: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """The heaviest common subsequence. Among equals, the one in which what is new comes last."""
    best = [[0] * (len(news) + 1) for _ in range(len(olds) + 1)]
    for row in reversed(range(len(olds))):
        for column in reversed(range(len(news))):
            both = _affinity(base[olds[row]], head[news[column]]) + best[row + 1][column + 1]
            best[row][column] = max(both, best[row + 1][column], best[row][column + 1])
    row = column = 0
    while row < len(olds) and column < len(news):
        weight = _affinity(base[olds[row]], head[news[column]])
        if weight and best[row][column] == weight + best[row + 1][column + 1]:
            yield olds[row], news[column]
            row, column = row + 1, column + 1
        elif best[row][column] == best[row][column + 1]:
            column += 1
        else:
            row += 1


def _gaps(count: int, anchors: dict[int, int]) -> dict[int, list[int]]:
    """The unmatched positions, by the anchor that they follow."""
    found: dict[int, list[int]] = {}
    last = -1
    for position in range(count):
        if position in anchors:
            last = anchors[position]
        else:
            found.setdefault(last, []).append(position)
    return found


def _only_resized(base: Sequence[Parameter], head: Sequence[Parameter]) -> bool:
    """Whether only sizes are known, and some went from 8 bytes to 4, or some from 4 to 8."""
    changed = {(old.size, new.size) for old, new in zip(base, head, strict=False) if old != new}
    is_known = any(each.name or each.type for each in (*base, *head))
    return not is_known and len(base) == len(head) and changed in ({(8, 4)}, {(4, 8)})


def match_parameters(base: Sequence[Parameter], head: Sequence[Parameter]) -> dict[int, int]:
    """The head's position for each parameter of the base that it still has.

    Names decide. Between the named matches, the rest pair in order by type or size, as after a rename. Where there
    are no names, a parameter that is the only one left of its type on both sides has moved.
    """
    if base == head or _only_resized(base, head):
        return {index: index for index in range(len(base))}
    positions = {each.name: index for index, each in enumerate(head) if each.name}
    found = {index: positions[each.name] for index, each in enumerate(base) if each.name in positions}
    named = bool(found)
    others = _gaps(len(head), {new: new for new in found.values()})
    for anchor, olds in _gaps(len(base), dict(found)).items():
        found.update(_in_order(base, head, olds, others.get(anchor, [])))
    olds = [index for index in range(len(base)) if index not in found]
    news = [index for index in range(len(head)) if index not in found.values()]
    for old in () if named else olds:
        alike = [new for new in news if _affinity(base[old], head[new]) > 1]
        if len(alike) == 1 and sum(_affinity(base[each], head[alike[0]]) > 1 for each in olds) == 1:
            found[old] = alike[0]
    return dict(sorted(found.items()))
