"""A chain of floating-point multiplications as one product. This explains a change, and proves nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from cuwarden.ir.graph import Graph, float_value
from cuwarden.ir.ops import Op

_MOST_FACTORS = 6
_STEPS = (Op.FLOAT_MULTIPLY, Op.FLOAT_ADD, Op.FLOAT_NEGATE)


@dataclass(slots=True)
class Product:
    constant: float = 1.0
    scalings: dict[int, float] = field(default_factory=dict)
    """The nodes that multiply by a constant."""
    others: list[int] = field(default_factory=list)

    def nearest(self, factor: float) -> int:
        return min(self.scalings, key=lambda node: abs(abs(self.scalings[node]) - abs(factor)))


def factors(graph: Graph, top: int) -> Product:
    """`-x` and `0 - x` count as a sign, and `x + x` as a factor of 2."""
    product, pending = Product(), [top]
    while pending:
        node = pending.pop()
        op, operands, width = graph.ops[node], graph.operands[node], graph.bits(node)
        deep = len(product.others) + len(pending) + len(product.scalings) > _MOST_FACTORS
        if deep or op not in _STEPS or width not in (32, 64):
            product.others.append(node)
            continue
        rest = [each for each in operands if graph.value(each) is None]
        values = [float_value(graph.value(each) or 0, width) for each in operands if each not in rest]
        if not all(map(math.isfinite, values)):
            product.others.append(node)
        elif op is Op.FLOAT_NEGATE or (op is Op.FLOAT_ADD and values == [0.0]):
            product.constant *= -1 if op is Op.FLOAT_NEGATE else 1
            pending += rest
        elif op is Op.FLOAT_MULTIPLY or (op is Op.FLOAT_ADD and len(set(rest)) < len(rest)):
            if values or op is Op.FLOAT_ADD:
                product.scalings[node] = math.prod(values) if op is Op.FLOAT_MULTIPLY else 2.0
                product.constant *= product.scalings[node]
            pending += rest if op is Op.FLOAT_MULTIPLY else rest[:1]
        else:
            product.others.append(node)
    return product
