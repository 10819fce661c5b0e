"""What an event's modifiers say, in lower case, where PTX and SASS use much the same words."""

from __future__ import annotations

from collections.abc import Sequence

from cuwarden.ir.ops import Op, Order, Scope

_SCOPES = {
    **dict.fromkeys(("cta", "sm"), Scope.BLOCK),
    **dict.fromkeys(("cluster", "vc"), Scope.CLUSTER),
    **dict.fromkeys(("gl", "gpu"), Scope.DEVICE),
    "sys": Scope.SYSTEM,
}
_ORDERS = {
    **dict.fromkeys(("volatile", "relaxed", "strong", "mmio"), Order.RELAXED),
    **dict.fromkeys(("acquire", "release"), Order.ONE_WAY),
    **dict.fromkeys(("acq_rel", "all"), Order.BOTH_WAYS),
    "sc": Order.SEQUENTIAL,
}


def strength(words: Sequence[str], is_shared: bool, unstated: Order = Order.WEAK) -> tuple[Order, Scope]:
    """Before sm_80 a plain access prints a scope too. Shared memory reaches no further than its block."""
    order = max((_ORDERS[each] for each in words if each in _ORDERS), default=unstated)
    widest = Scope.SYSTEM if "volatile" in words else Scope.DEVICE
    scope = max((_SCOPES[each] for each in words if each in _SCOPES), default=widest)
    return order, Scope.NONE if not order else Scope.BLOCK if is_shared else scope


def sum_types(op: Op, words: Sequence[str]) -> tuple[int | None, bool]:
    """The bits of the floats that a multiply or an atomic adds up, and whether the factors are TF32."""
    if op is Op.ATOMIC and "add" in words:
        words = [each.removeprefix("b").removesuffix("x2") if "f" in each else each for each in words]
    elif op is not Op.TENSOR:
        return None, False
    sums = (int(each[1:]) for each in words if each in ("f16", "f32", "f64"))  # a multiply names theirs first
    return next(sums, None), any(each.endswith("tf32") for each in words)
