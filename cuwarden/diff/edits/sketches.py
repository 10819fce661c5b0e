"""Sums up a node as a short expression, with a thread's index as `i` and whatever would take too long as `x`."""

from __future__ import annotations

import math

from cuwarden.analysis.facts import AccessKind
from cuwarden.analysis.operations import float_width, operation
from cuwarden.analysis.provenance import DATA_BIT, parameter_of
from cuwarden.diff.edits.side import Side
from cuwarden.findings.edits import StepChanged, mentions
from cuwarden.findings.expressions import (
    Access,
    Comparison,
    Condition,
    Element,
    Expression,
    Formula,
    Named,
    Number,
    Relation,
    Test,
    Unnamed,
    Vague,
)
from cuwarden.ir.graph import Graph, float_value, signed
from cuwarden.ir.ops import COMMUTATIVE, COMPARISONS, MERGES, Op, Operation, Variable

CONSTANTS = (Op.CONSTANT, Op.LITERAL)
FUNCTIONS = frozenset(
    (
        *(Operation.SQUARE_ROOT, Operation.DIVISION, Operation.EXPONENTIAL, Operation.LOGARITHM),
        *(Operation.SINE, Operation.COSINE, Operation.TANH, Operation.MIN, Operation.MAX, Operation.ABSOLUTE),
    )
)
"""A compiler does not drop or invent all uses of one of these."""
_INFIX = frozenset(
    {Operation.ADD, Operation.MULTIPLY, Operation.NEGATION, Operation.AND, Operation.OR, Operation.XOR}
)
_TRANSPARENT = (Op.EXTEND, Op.EXTRACT, Op.PACK, Op.AWAITED, Op.WINDOW, Op.RESULT, Op.SIGN_FILL)
_LESS, _EQUAL, _GREATER = Relation.LESS, Relation.EQUAL, Relation.GREATER
_OUTCOMES = {
    Op.LESS: _LESS,
    Op.AT_MOST: _LESS | _EQUAL,
    Op.EQUAL: _EQUAL,
    Op.UNEQUAL: _LESS | _GREATER,
    Op.ORDERED: _LESS | _EQUAL | _GREATER,
}
_MOST_LEAVES = 5
_SMALL = 1 << 20


def looks_like_float(bits: int, width: int = 32) -> bool:
    """Of bits with no type. Whole numbers in code are seldom this large, and floats seldom smaller."""
    if width == 64:
        return 0 < bits >> 52 & 0x7FF < 0x7FF and bits >> 62 & 1 != bits >> 61 & 1
    exponent = bits >> 23 & 0xFF
    return width == 32 and (80 <= exponent <= 230 or bits & 0x7FFFFFFF in (0x7F800000, 0x7F7FFFFF))


def from_bits(bits: int, width: int, is_float: bool) -> Number:
    if is_float and width in (32, 64):
        value = float_value(bits, width)
        return Number("nan" if math.isnan(value) else value, 9 if width == 32 else 17)
    return Number(signed(bits, width) if width >= 32 and -_SMALL <= signed(bits, width) < 0 else bits)


def number(graph: Graph, node: int, is_float: bool) -> Number:
    """A constant or a literal. It has its own width, whatever its user's is."""
    detail = graph.details[node]
    return Number(detail) if isinstance(detail, str) else from_bits(detail, graph.bits(node), is_float)


def takes_floats(graph: Graph, node: int) -> bool:
    """Whether its constant operands are floats of 32 or 64 bits."""
    return float_width(graph, node) in (32, 64)


def outcomes(graph: Graph, node: int, holds: bool) -> Relation:
    """Those on which a comparison, or its negation, is true."""
    found = _OUTCOMES[graph.ops[node]]
    return found if holds else Relation(found ^ (15 if float_width(graph, node) else 7))


def access(side: Side, kind: AccessKind) -> Access:
    return Access(kind.op, kind.memory, tuple(side.sources.named(kind.pointers)))


def _leaf(side: Side, node: int, is_float: bool) -> Expression | None:
    op, detail, operands = side.graph.ops[node], side.graph.details[node], side.inputs.get(node, ())
    if op in CONSTANTS:
        return number(side.graph, node, is_float)
    if parameter := parameter_of(side.flow, node):
        return Named(parameter)
    if op is Op.SPECIAL:
        return Named(detail)
    if op is Op.ADDRESS:
        return Named(Variable(detail.name))
    if op is Op.PRIVATE:
        return Unnamed(detail.space, detail.key)
    if op is Op.LOOKUP and side.kernel.reads.get(node):
        return Named(Variable(side.kernel.reads[node][0]))
    if op is Op.LOAD and operands:
        pointers = side.sources.named(side.pointers[operands[0]])
        return Element(pointers[0] if len(pointers) == 1 else None)
    return None


def expression(side: Side, node: int, is_float: bool = False, depth: int = 3) -> Expression:
    graph = side.graph
    while graph.ops[node] in _TRANSPARENT and graph.operands[node]:
        node = graph.operands[node][0]
    if leaf := _leaf(side, node, is_float):
        return leaf
    op, origins, name = graph.ops[node], side.origins[node], operation(graph, node)
    positional = bool(origins) and not origins & (side.sources.parameters | DATA_BIT)
    if positional and (origins.bit_count() > 1 or op is Op.PHI):
        return Vague.INDEX
    vague = Vague.INDEX if positional or (op is Op.PHI and not origins & DATA_BIT) else Vague.VALUE
    if not depth or op in MERGES or op is Op.INTRINSIC or not (name in _INFIX or name in FUNCTIONS):
        return vague
    parts = [
        expression(side, each, takes_floats(graph, node), depth - 1) for each in side.inputs.get(node, ())
    ]
    if op in COMMUTATIVE:
        parts.sort(key=lambda each: (isinstance(each, Number), repr(each)))
    if op is Op.SCALE:
        factor = from_bits(graph.details[node], graph.bits(node), False)
        name, parts = (Operation.NEGATION, parts) if factor == Number(-1) else (name, [factor, *parts])
    found = Formula(name, tuple(parts))
    leaves = sum(isinstance(each, Number | Named | Unnamed | Element | Vague) for each in mentions(found))
    return found if 0 < leaves <= _MOST_LEAVES else vague


def condition(side: Side, node: int, holds: bool = True, mirror: bool | None = None) -> Condition:
    """Unless `mirror` says, the side that depends on the thread comes first."""
    graph = side.graph
    if graph.ops[node] not in COMPARISONS:
        return Test(tuple(side.sources.named(side.origins[node])))
    relation, sides = outcomes(graph, node, holds), graph.operands[node]
    if reads_backwards(side, node) if mirror is None else mirror:
        relation, sides = relation.mirrored, sides[::-1]
    left, right = (expression(side, each, takes_floats(graph, node)) for each in sides)
    return Comparison(left, relation.ordered, right)


def reads_backwards(side: Side, node: int) -> bool:
    def steadiness(operand: int) -> int:
        origins = side.origins[operand]
        uniform = bool(origins) and not origins & ~side.sources.parameters and not side.looping[operand]
        return 2 if side.graph.ops[operand] in CONSTANTS else int(uniform)

    left, right = map(steadiness, side.graph.operands[node])
    return left > right


def step(side: Side, node: int, added: bool) -> StepChanged:
    """With its other operand where that is plain, as in `multiply by 0.5`."""
    graph, name, inputs = side.graph, operation(side.graph, node), side.inputs[node]
    steady = [each for each in inputs if not side.origins[each] & DATA_BIT]
    operands = steady if len(steady) == 1 else inputs if name == Operation.MULTIPLY else ()
    sketches = [expression(side, each, takes_floats(graph, node), 1) for each in operands if inputs[1:]]
    named = [each for each in sketches if Vague.VALUE not in mentions(each)]
    return StepChanged(added, (name,), named[0] if len(named) == 1 else None)
