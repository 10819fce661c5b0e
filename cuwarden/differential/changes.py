"""The instructions that only one build has, and whether launches exercised them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuwarden.analysis.operations import float_width
from cuwarden.cfg.walks import reachable
from cuwarden.differential.wiring import Wiring
from cuwarden.ir.graph import float_value
from cuwarden.ir.ops import MERGES, Op
from cuwarden.isa.model import Immediate, Register
from cuwarden.isa.sass_groups import (
    CLAMPS,
    COMPARISONS,
    CONVERGENCE,
    GLOBAL_STORES,
    INTEGER_COMPARISONS,
    LIBRARY_TESTS,
    ORDERING,
    SELECTS,
    SHARED_ACCESSES,
    compared,
)
from cuwarden.sanitizer.roles import Field

_REGISTER = re.compile(r"\b(U?[RPB])\d+\b")
_BANK = re.compile(r"c\[0x0\]\[0x[0-9a-f]+\]")
_CONTEXT = 2
"""How many producers deep two instructions must agree, so that swapped operands count as a change."""
_MOST_PATCHED = 16
_CHOICES = (*MERGES, Op.SELECT)


def _texts(wiring: Wiring, fields: Sequence[Field]) -> dict[int, str]:
    """With no register numbers or targets, and with parameters by name."""
    starts = wiring.subject.parameters
    named = {
        f"c[0x0][{wiring.subject.parameter_base + starts[each.parameter][0] + each.offset + byte:#x}]": (
            f"{each.name}+{byte}"
        )
        for each in fields
        for byte in range(0, each.size, 4)
    }
    texts = {}
    for site, operation in wiring.subject.code.items():
        statement = wiring.statement(site)
        if operation is None:
            text = wiring.subject.program.describe(site)[2]
        else:
            text = f"{statement.guard} {statement.mnemonic}" if operation.targets else str(statement)
        texts[site] = _BANK.sub(lambda match: named.get(match[0], match[0]), _REGISTER.sub(r"\1", text))
    return texts


def _keys(wiring: Wiring, texts: Mapping[int, str]) -> dict[int, Hashable]:
    """Each instruction with its producers, its target, and for a barrier or shared access the one before it."""
    keys: dict[int, Hashable] = dict(texts)
    for _ in range(_CONTEXT):
        keys = {
            site: (text, *(keys[producer] for _, producer in wiring.inputs.get(site, ())))
            for site, text in texts.items()
        }
    before = ""
    for site, operation in wiring.operations.items():
        if operation.targets:
            keys[site] = keys[site], texts.get(operation.targets[0])
        elif (opcode := wiring.opcode(site)) in ORDERING | SHARED_ACCESSES:
            keys[site], before = (keys[site], before if ORDERING & {before, opcode} else ""), opcode
    return keys


def _constants(wiring: Wiring, site: int) -> Iterator[float]:
    return (each.value for each in wiring.statement(site).operands if isinstance(each, Immediate))


def _is_threshold(value: float) -> bool:
    """Unlike the counts of an unrolled loop and the bit patterns of floats, a user may have written it."""
    if isinstance(value, int):
        return 64 < abs(value) < 1 << 24
    return 1e-13 < abs(value) < 1e13


def _is_librarys(wiring: Wiring, site: int, value: float) -> bool:
    """Whether a test looks like the maths library's own, for a range of arguments that no input may reach."""
    near = wiring.onward([producer for _, producer in wiring.inputs[site]], _CONTEXT + 1)
    return any(wiring.opcode(each) == LIBRARY_TESTS.get(abs(value)) for sites in near for each in sites)


def _clamped_to(wiring: Wiring) -> set[float]:
    """With the values from which running minima and maxima of floats start."""
    graph, flow = wiring.subject.sites.graph, wiring.subject.sites.facts.flow

    def ways(node: int) -> Sequence[int]:
        return flow.inputs[node][graph.ops[node] is Op.SELECT :] if graph.ops[node] in _CHOICES else ()

    ranking = flow.nodes_of(Op.FLOAT_MIN, Op.FLOAT_MAX, Op.LESS, Op.AT_MOST)
    ranked = (each for node in ranking if float_width(graph, node) in (32, 64) for each in flow.inputs[node])
    starts = {
        float_value(bits, graph.bits(node))
        for node in reachable([each for each in ranked if ways(each)], ways)
        if (bits := graph.value(node)) is not None
    }
    return starts | {value for site in wiring.sites_of(CLAMPS) for value in _constants(wiring, site)}


def _non_finite(wiring: Wiring, sites: Collection[int]) -> set[float]:
    """What its tests at some sites look for.

    `isnan(x)` is `|x| > inf` or unordered, and `x != x` compares a register with itself.
    """
    found = set[float]()
    for site in set(wiring.sites_of(COMPARISONS - INTEGER_COMPARISONS)).intersection(sites) - wiring.helpers:
        statement, infinities = wiring.statement(site), set(filter(math.isinf, _constants(wiring, site)))
        left, right, *_ = compared(statement)
        modifiers = set(statement.modifiers)
        if (
            left == right
            or modifiers & {"NAN", "NUM"}
            or (math.inf in infinities and modifiers & {"GTU", "LE"})
        ):
            found.add(math.nan)
        elif infinities:
            found |= {math.inf, -math.inf} if isinstance(left, Register) and left.absolute else infinities
    return found


@dataclass(frozen=True, slots=True)
class Changes:
    """Of one build."""

    wiring: Wiring
    texts: Mapping[int, str]
    sites: frozenset[int]
    thresholds: Mapping[int, float]
    """By changed comparison, a constant that the other build does not test against."""
    clamps: Sequence[float]
    """The constants of minima and maxima that the other build has none of."""
    non_finite: Sequence[float]
    """The infinities, and NaN, that only this build tests for. In a patch, only the changed tests count."""
    tests: frozenset[int]
    """The comparisons that changed, or whose operands did."""
    is_patch: bool
    """A few instructions differ, and all the others are the same and in the same places."""

    @property
    def has_own_constants(self) -> bool:
        """Only data that are aimed at them can show what they do."""
        return bool(self.thresholds or self.clamps or self.non_finite)

    @property
    def deciding(self) -> set[int]:
        """The tests that must come out both ways: against a new constant, and in a patch, behind a changed select."""
        wiring = self.wiring
        selects = self.sites.intersection(wiring.sites_of(SELECTS)) if self.is_patch else ()
        producers = {each for site in selects for _, each in wiring.inputs[site]}
        own = {site for site, value in self.thresholds.items() if not _is_librarys(wiring, site, value)}
        return own | producers.intersection(wiring.tests)

    def _copy_key(self, site: int) -> Hashable:
        line = self.wiring.subject.source(site)
        return (line, self.wiring.opcode(site)) if line else self.texts[site]

    def missed(self, executed: Collection[int]) -> list[int]:
        """The changed instructions that were not run, less those that the ones which were run stand for.

        An unrolled loop has many copies of an instruction, and a line with a division has a slow path.
        """
        wiring, source = self.wiring, self.wiring.subject.source
        ran = [site for site in self.sites if site in executed]
        copies, lines = set(map(self._copy_key, ran)), set(filter(None, map(source, ran)))
        return [
            site
            for site in sorted(self.sites)
            if site not in executed
            and not (ran and wiring.opcode(site) in CONVERGENCE)
            and self._copy_key(site) not in copies
            and (wiring.opcode(site) in GLOBAL_STORES or source(site) not in lines)
        ]

    def constants(self) -> list[float]:
        sites = (site for site in sorted(self.sites) if site in self.wiring.operations)
        own = (site for site in sites if not self.wiring.operations[site].targets)
        return list(dict.fromkeys(value for site in own for value in _constants(self.wiring, site)))


def _patched(wirings: Sequence[Wiring], texts: Sequence[Mapping[int, str]]) -> list[set[int]] | None:
    """Counting alike instructions cannot tell which of them changed, so a run of any would pass for that one."""
    old, new = (
        {site: (text, wiring.statement(site)) for site, text in own.items()}
        for wiring, own in zip(wirings, texts, strict=True)
    )
    pairs = [(ours, theirs) for ours, theirs in zip(old, new, strict=False) if old[ours] != new[theirs]]
    if len(old) != len(new) or not 0 < len(pairs) <= _MOST_PATCHED:
        return None
    return [set(each) for each in zip(*pairs, strict=True)]


def changes_between(
    base: Wiring, head: Wiring, base_fields: Sequence[Field], head_fields: Sequence[Field]
) -> tuple[Changes, Changes]:
    """Where no instruction differs, as when data changed or statements moved, all count as changed."""
    wirings, texts = (base, head), (_texts(base, base_fields), _texts(head, head_fields))
    keys = [_keys(*each) for each in zip(wirings, texts, strict=True)]
    counts = [Counter(each.values()) for each in keys]
    changed = [
        {site for site, key in keys[side].items() if counts[side][key] > counts[1 - side][key]}
        for side in range(2)
    ]
    if not any(changed):
        changed = [set(each) for each in keys]
    own = [sites - wiring.helpers - wiring.failures for sites, wiring in zip(changed, wirings, strict=True)]
    changed, patched = own if any(own) else changed, _patched(wirings, texts)
    tested = [
        [(site, value) for site in each.sites_of(COMPARISONS) for value in _constants(each, site)]
        for each in wirings
    ]

    looked_for = [_non_finite(*each) for each in zip(wirings, patched or texts, strict=True)]

    def of(side: int) -> Changes:
        # The library's test against a number does not stand for the user's against the same.
        known = Counter(value for _, value in tested[1 - side])
        own = Counter(value for _, value in tested[side] if abs(value) in LIBRARY_TESTS)
        thresholds = {
            site: value
            for site, value in tested[side]
            if site in changed[side] and _is_threshold(value) and max(own[value], 1) > known[value]
        }
        sites = frozenset((patched or changed)[side])
        tests = (sites | changed[side]).intersection(wirings[side].tests)
        ours, theirs = wirings[side], wirings[1 - side]
        clamps = sorted(filter(_is_threshold, _clamped_to(ours) - _clamped_to(theirs)))
        non_finite = sorted(looked_for[side] - looked_for[1 - side], key=str)
        return Changes(ours, texts[side], sites, thresholds, clamps, non_finite, tests, bool(patched))

    return of(0), of(1)
