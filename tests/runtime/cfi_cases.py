"""A launch file and a NumPy reference for every kernel of tests/cases/cfi that needs no driver."""

from typing import NamedTuple

import numpy as np

from tests import nvidia
from tests.runtime.builds import buffer, build, launch


class Case(NamedTuple):
    sources: tuple
    launch: dict
    expected: dict

    def cubin(self, arch, linked=False, flags=()):
        paths = tuple(nvidia.CASES / "cfi" / f"{name}.cu" for name in self.sources)
        return build(paths, arch, linked or len(paths) > 1, flags)


_random = np.random.default_rng(5)
X = _random.integers(-(2**31), 2**31, 40).astype(np.int32)  # a whole warp and part of another
OPS = (np.add, np.multiply, np.bitwise_xor)


def _mapping(source, kernel, *args, result, x=X):
    return Case((source,), launch(kernel, "o", *args, block=len(x), o=x), {"o": result})


def _after(case, first, **buffers):
    launches = {"buffers": case.launch["buffers"] | buffers, "launch": [first, *case.launch["launch"]]}
    return case._replace(launch=launches)


def _mid(x):
    return (x * 3 + 1) + ((x ^ 5) * 3 + 1)


def _switch(selectors, memory, count):
    """No case reads what another writes. Where threads write one word, they write the same value."""
    x, o, s = memory[:count], memory.copy(), selectors
    arms = [x + o[40], x * o[41], x ^ o[42] << 2, x - o[43] * 7, 0 * x + 4, x | o[45] + o[51], x & o[46]]
    arms += [0 * x + (o[47] >> 3), x * x + o[48], ~x, np.minimum(x, o[53]), np.maximum(x, o[54])]
    for case, at, values in ((1, 50, arms[1]), (4, 44, x), (6, 52, 0 * x + 1), (9, 49, 0 * x + 9)):
        for value in values[s == case]:
            o[at] = value
    o[:count] = np.select([s == case for case in range(12)], arms, -1)
    return o


def _switches():
    memory = _random.integers(-1000, 1000, 64).astype(np.int32)
    memory[:32] = np.arange(32) % 16 + 16 * np.where(np.isin(np.arange(32) % 16, (1, 4)), 3, memory[:32])
    yield "sw", Case(("sw",), launch("k_sw", "o", o=memory), {"o": _switch(memory[:32] & 15, memory, 32)})
    for selector in (-1, *range(13)):
        same = np.where(np.arange(64) < 32, 77, memory).astype(np.int32) if selector in (1, 4) else memory
        expected = _switch(np.full(32, selector), same, 32)
        yield f"swu{selector}", Case(("sw",), launch("k_swu", "o", selector, o=same), {"o": expected})


def _division():
    f = (_random.normal(size=64) * 10.0 ** _random.integers(-30, 30, 64)).astype(np.float32)
    d = _random.normal(size=64) * 10.0 ** _random.integers(-250, 250, 64)
    f[[0, 1, 2, 3, 35, 36, 37]] = 0, np.inf, 1e-42, 3e-38, 7, 0, 1e-44
    d[[0, 1, 2, 3, 35, 36, 37]] = 0, np.inf, 1e-315, 3e-308, 7, 0, 1e-320
    whole = _random.integers(-(2**62), 2**62, 64) >> _random.integers(0, 55, 64) | 1
    quotients = np.sign(whole[:32]) * np.sign(whole[32:]) * (abs(whole[:32]) // abs(whole[32:]))
    with np.errstate(all="ignore"):
        results = {"f": f[:32] / f[32:], "d": d[:32] / d[32:], "l": quotients}
    inputs = {"f": f, "d": d, "l": whole}
    expected = {name: np.concatenate([results[name], inputs[name][32:]]) for name in inputs}
    return Case(("div",), launch("k_div", "f", "d", "l", **inputs), expected)


def misc(value):
    """`value` comes out in the lanes whose index hits its slot: all but every fourth."""
    memory = np.zeros(100, np.int32)
    memory[:32], memory[99] = np.where(np.arange(32) % 4 == 3, value + 1, value), value
    hit = np.arange(32) % 4 != 3
    x = np.where(hit, value, value & 7).astype(np.int32)
    odd = sum(1 << lane for lane in range(32) if x[lane] & 1)
    ballot = np.uint32(sum(1 << lane for lane in range(32) if x[lane] & 1 and x[lane] > 3)).view(np.int32)
    expected = memory.copy()
    expected[:32] = np.where(x & 1, x[1] + ballot, x)
    return Case(("misc",), launch("k_misc", "o", odd, o=memory), {"o": expected})


def _cases():
    yield "brx", _mapping("brx", "k_brx", result=np.choose(X & 3, [X + 11, X * 13, X ^ 85, X << 3]))
    yield "leaf", _mapping("direct", "k_leaf", result=X * 3 + 1)
    yield "nest", _mapping("direct", "k_nest", result=_mid(X) - _mid(X + 7))
    yield "div", _division()
    depths = (np.arange(40) * 7 % 10).astype(np.int32)
    yield (
        "rec",
        _mapping("rec", "k_rec", x=depths, result=np.int32([0, 1, 1, 2, 3, 5, 8, 13, 21, 34])[depths]),
    )
    for index, op in enumerate(OPS):
        yield f"const{index}", _mapping("fp_const", "k_const", index, result=op(X, 9))
        yield f"dev{index}", _mapping("fp_dev", "k_dev", index, result=op(X, 9))
    slot = buffer(np.zeros(1, np.uint64))
    for index in (0, 1):
        call = _mapping("fp_arg", "k_arg", {"load": "p"}, result=OPS[1 - index](X, 9))
        yield f"arg{index}", _after(call, {"kernel": "k_get", "block": 1, "args": ["p", index]}, p=slot)
        call = _mapping("virt", "k_virt", "m", result=X + 11 if index else X * 13)
        yield f"virt{index}", _after(call, {"kernel": "k_make", "block": 1, "args": ["m", index]}, m=slot)
        call = _mapping("", "k_rdc", index, result=OPS[index]((X ^ 3) + (X ^ 77), 9))
        yield f"rdc{index}", call._replace(sources=("rdc_a", "rdc_b"))
    yield "misc-even", misc(20)
    yield "misc-odd", misc(19)
    yield from _switches()


CASES = dict(_cases())
