"""CUDA expressions with their NumPy or exact references, and one kernel for each family of them.

The operands are `a`, `b` and `c`, which differ in every thread, and `n`, a parameter that is the same in all,
so that the compiler uses uniform registers too.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.runtime.builds import build, launch

THREADS = 128
I32, U32, I64, U64, F16, F32, F64 = (
    np.int32,
    np.uint32,
    np.int64,
    np.uint64,
    np.float16,
    np.float32,
    np.float64,
)
C_TYPES = {
    I32: "int",
    U32: "unsigned",
    I64: "long long",
    U64: "unsigned long long",
    F32: "float",
    F64: "double",
}
PRELUDE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define H(x) __float2half(x)
#define H2(x, y) __floats2half2_rn(x, y)
#define B2(x, y) __floats2bfloat162_rn(x, y)
#define BYTES(x, y) [=] { unsigned d; asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 7;" \\
  : "=r"(d) : "r"(__float2int_rn(x)), "r"(__float2int_rn(y))); return d; }()
#define ALL 0xffffffffu
#define PRMT(mode) [=] { \\
  unsigned d; asm("prmt.b32." #mode " %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c)); return d; }()
"""


class Family(NamedTuple):
    kind: type
    rows: dict
    """By expression, a function of the arrays a, b, c and n. The result is converted to `kind`, as in C."""
    ulps: float = 0
    ordinary: bool = False
    """Operands of moderate size only."""

    def source(self):
        name = C_TYPES[self.kind]
        stores = "".join(f"  out[{row * THREADS} + t] = {each};\n" for row, each in enumerate(self.rows))
        return (
            f'{PRELUDE}extern "C" __global__ void k({name} *out, const {name} *in, {name} n) {{\n'
            f"  int t = threadIdx.x;\n"
            f"  {name} a = in[t], b = in[t + {THREADS}], c = in[t + {2 * THREADS}];\n{stores}}}\n"
        )

    def cubin(self, arch):
        return build(self.source(), arch)

    def operands(self):
        random, shape = np.random.default_rng(3), (3, THREADS)
        if self.ordinary:
            return (random.uniform(0.01, 1, shape) * 10.0 ** random.integers(-2, 2, shape)).astype(self.kind)
        if np.dtype(self.kind).kind == "f":
            limits = np.finfo(self.kind)
            spread = random.choice([1, 4, 12, limits.maxexp // 4], shape)
            values = random.normal(size=shape) * 2.0 ** (random.uniform(-3.9, 3.9, shape) * spread)
            edges = [
                0,
                -0.0,
                1,
                -1.5,
                2.5,
                np.inf,
                -np.inf,
                np.nan,
                limits.max,
                limits.tiny,
                -limits.tiny / 5,
            ]
        else:
            limits = np.iinfo(self.kind)
            values = random.integers(limits.min, limits.max, shape, self.kind)
            values >>= random.choice([0, 0, 7, limits.bits // 2, limits.bits - 6], shape).astype(self.kind)
            edges = [0, 1, 2, limits.max, limits.max - 1, limits.min + 1, 2**31 - 1, *[-1] * (limits.min < 0)]
        values = values.astype(self.kind)
        values[:, :56] = random.choice(np.array(edges, self.kind), (3, 56))
        if np.dtype(self.kind).kind == "f":
            with np.errstate(all="ignore"):
                values[2, 56:72] = -values[0, 56:72] * values[1, 56:72]  # only a fused product leaves a rest
        return values

    def launch(self):
        out, operands = np.zeros(len(self.rows) * THREADS, self.kind), self.operands()
        return launch("k", "out", "in", operands[2, -1].item(), block=THREADS, out=out, **{"in": operands})

    def wrong(self, out):
        """The expressions whose results are not the reference's, each with an example."""
        a, b, c = self.operands()
        found = {}
        for (expression, reference), got in zip(self.rows.items(), out.reshape(-1, THREADS), strict=True):
            with np.errstate(all="ignore"):
                wanted = np.asarray(reference(a, b, c, np.full(THREADS, c[-1]))).astype(self.kind)
                good = got == wanted
                if np.dtype(self.kind).kind == "f":
                    good &= np.signbit(got) == np.signbit(wanted)
                    good |= np.isnan(got) & np.isnan(wanted)
                    good |= (abs(got - wanted) <= self.ulps * abs(np.spacing(wanted))) & (self.ulps > 0)
            if not good.all():
                at = good.argmin()
                found[expression] = f"{got[at]!r}, not {wanted[at]!r}, for {a[at]!r}, {b[at]!r}, {c[at]!r}"
        return found


def each(function):
    """Applies a function of Python numbers to every thread's operands."""

    def reference(*operands):
        results = [function(*lane) for lane in zip(*(array.tolist() for array in operands), strict=True)]
        if all(isinstance(result, int) for result in results) and operands[0].dtype.kind != "f":
            return np.array([result % 2**64 for result in results], U64)
        return np.array(results, F64)

    return reference


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def rounded(exact, kind, mode):
    """A fraction in a float type, by bisection among its bit patterns."""
    bits = U32 if kind is F32 else U64

    def value(pattern):
        return float(bits(pattern).view(kind))

    infinity = int(kind(np.inf).view(bits))
    low, high = 0, infinity
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if value(middle) <= abs(exact) else (low, middle)
    above = 2 ** np.finfo(kind).maxexp if high == infinity else Fraction(value(high))
    twice, ends = 2 * abs(exact), Fraction(value(low)) + above
    outward = {
        "rn": twice > ends or (twice == ends and low % 2),
        "rz": False,
        "ru": exact > 0,
        "rd": exact < 0,
    }
    size = value(high if outward[mode] and value(low) != abs(exact) else low)
    return size if exact > 0 else -size


def exactly(function, kind, mode):
    def reference(*operands):
        used = operands[: function.__code__.co_argcount]
        if all(map(math.isfinite, used)) and (exact := function(*map(Fraction, used))):
            return rounded(exact, kind, mode)
        if (
            len(used) == 3
            and math.isfinite(used[0])
            and math.isfinite(used[1])
            and not math.isfinite(used[2])
        ):
            return used[2]  # the product is finite, however large
        result = function(*used)
        is_sum = function(*[1.0, 2.0, 3.0][: len(used)]) in (3, 5)
        terms = (used[0] * used[1], used[2]) if len(used) == 3 else used
        cancelled = is_sum and result == 0 and math.copysign(1, terms[0]) != math.copysign(1, terms[1])
        return -0.0 if cancelled and mode == "rd" else result

    return each(reference)


def whole(function, kind):
    """PTX's `cvt` saturates. The expressions keep NaN away."""
    limits = np.iinfo(kind)
    return lambda a, *_: np.array(
        [int(max(limits.min, min(limits.max, x))) for x in function(np.where(a == a, a, 0)).tolist()], kind
    )


def smaller(a, b):
    return np.where((a == 0) & (b == 0), -(-a - b), np.fmin(a, b))


def half(x):
    return x.astype(F16).astype(F64)


def bfloat(x):
    mantissa, exponent = np.frexp(x.astype(F64))
    return np.ldexp(np.rint(mantissa * 256), exponent - 8)


def warps(function):
    return lambda *operands: np.concatenate(
        [
            np.broadcast_to(function(*lanes), 32)
            for lanes in zip(*(x.reshape(-1, 32) for x in operands), strict=True)
        ]
    )


LANE = np.arange(32)
MODES = ("rn", "rz", "ru", "rd")
INTEGER = {
    "a + b + c": lambda a, b, c, n: a + b + c,
    "a - b * c + n": lambda a, b, c, n: a - b * c + n,
    "(a & b) ^ (~c | n)": lambda a, b, c, n: (a & b) ^ (~c | n),
    "a / (b | 1)": each(lambda a, b, c, n: quotient(a, b | 1)),
    "a % (n | 1)": each(lambda a, b, c, n: a - quotient(a, n | 1) * (n | 1)),
    "a / 7 + b % 48": each(lambda a, b, c, n: quotient(a, 7) + b - quotient(b, 48) * 48),
    "a >> (b & (8 * sizeof a - 1))": lambda a, b, c, n: a >> (b & 8 * a.itemsize - 1),
    "a << (b & (8 * sizeof a - 1))": lambda a, b, c, n: a << (b & 8 * a.itemsize - 1),
    "(a << 5) - b + (c >> 3)": lambda a, b, c, n: (a << 5) - b + (c >> 3),
    "b - (a << 9)": lambda a, b, c, n: b - (a << 9),
    "min(a, max(b, c))": lambda a, b, c, n: np.minimum(a, np.maximum(b, c)),
    "max(a, max(b, n))": lambda a, b, c, n: np.maximum(a, np.maximum(b, n)),
    "(a < b) + 2 * (a >= c && b != n) + 4 * (a == c || b <= n)": lambda a, b, c, n: (
        (a < b) + 2 * ((a >= c) & (b != n)) + 4 * ((a == c) | (b <= n))
    ),
    "a > b ? c : n": lambda a, b, c, n: np.where(a > b, c, n),
    "(n * n >> 3 ^ n + 77) + (n > 5)": lambda a, b, c, n: (n * n >> 3 ^ n + 77) + (n > 5),
    "(short)a + (signed char)(b >> 8) + (unsigned char)c": lambda a, b, c, n: (
        a.astype(np.int16).astype(I32) + (b >> 8).astype(np.int8) + c.astype(np.uint8)
    ),
    "__float_as_int((float)a)": lambda a, *_: a.astype(F32).view(I32),
}
SIGNED = {
    **INTEGER,
    "abs(a)": lambda a, *_: abs(a),
    "__mulhi(a, b)": each(lambda a, b, *_: a * b >> 32),
    "__clz(a)": each(lambda a, *_: 32 - (a % 2**32).bit_length()),
    "__ffs(a)": each(lambda a, *_: (a & -a).bit_length()),
    "__sad(a, b, c)": each(lambda a, b, c, n: abs(a - b) + c),
    "__mul24(a, b)": lambda a, b, *_: (a << 8 >> 8) * (b << 8 >> 8),
    "__dp4a(a, b, c)": lambda a, b, c, n: (
        c + (a.view(np.int8).astype(I32) * b.view(np.int8)).reshape(-1, 4).sum(1)
    ),
    "__shfl_xor_sync(ALL, a, 5)": warps(lambda a, *_: a[LANE ^ 5]),
    "__shfl_up_sync(ALL, a, 3, 8)": warps(lambda a, *_: a[np.where(LANE % 8 < 3, LANE, LANE - 3)]),
    "__shfl_down_sync(ALL, a, 2, 16)": warps(lambda a, *_: a[np.where(LANE % 16 > 13, LANE, LANE + 2)]),
    "__shfl_sync(ALL, a, b & 31, 4)": warps(lambda a, b, *_: a[LANE & 28 | b & 3]),
    "__ballot_sync(ALL, a < b)": warps(lambda a, b, *_: (1 << LANE)[a < b].sum()),
    "__any_sync(ALL, a == 2) + 2 * __all_sync(ALL, a != 1)": warps(
        lambda a, *_: any(a == 2) + 2 * all(a != 1)
    ),
    "__match_any_sync(ALL, a)": warps(lambda a, *_: (a[:, None] == a) @ (1 << LANE)),
    "__syncthreads_count(a > b)": lambda a, b, *_: np.full(THREADS, (a > b).sum()),
    "!!__syncthreads_or(a == 2) + 2 * !!__syncthreads_and(b)": lambda a, b, *_: np.full(
        THREADS, any(a == 2) + 2 * all(b)
    ),
}
# For each mode of `prmt`, the source of result byte `at` under selector `s`.
PICKS = {
    "f4e": lambda s, at: s + at,
    "b4e": lambda s, at: (s - at) % 8,
    "rc8": lambda s, at: s,
    "ecl": max,
    "ecr": min,
    "rc16": lambda s, at: s % 2 * 2 + at % 2,
}
UNSIGNED = {
    **INTEGER,
    **{
        f"PRMT({mode})": each(
            lambda a, b, c, n, pick=pick: sum(
                ((b << 32 | a) >> 8 * pick(c & 3, at) & 255) << 8 * at for at in range(4)
            )
        )
        for mode, pick in PICKS.items()
    },
    "__umulhi(a, b)": each(lambda a, b, *_: a * b >> 32),
    "__popc(a)": each(lambda a, *_: a.bit_count()),
    "__brev(a)": each(lambda a, *_: sum((a >> bit & 1) << 31 - bit for bit in range(32))),
    "__funnelshift_l(a, b, c)": each(lambda a, b, c, n: (b << 32 | a) << c % 32 >> 32),
    "__vmaxu2(a, b)": lambda a, b, c, n: np.maximum(a.view(np.uint16), b.view(np.uint16)).view(U32),
    "__vmins2(a, b)": lambda a, b, c, n: np.minimum(a.view(np.int16), b.view(np.int16)).view(U32),
    "__funnelshift_rc(a, b, c)": each(lambda a, b, c, n: (b << 32 | a) >> min(c, 32)),
    "__byte_perm(a, b, c)": each(
        lambda a, b, c, n: sum(((b << 32 | a) >> 8 * (c >> 4 * at & 7) & 255) << 8 * at for at in range(4))
    ),
    "a >> (b & 15) & (1u << (c & 15)) - 1": lambda a, b, c, n: a >> (b & 15) & (1 << (c & 15)) - 1,
}
LONG = {
    **INTEGER,
    "__mul64hi(a, b)": each(lambda a, b, *_: a * b >> 64),
    "llabs(a)": lambda a, *_: abs(a),
    "(long long)(int)a * (int)b + c": each(
        lambda a, b, c, n: int(I64(a).astype(I32)) * int(I64(b).astype(I32)) + c
    ),
    **{
        f"__double_as_longlong(__ll2double_{mode}(a))": lambda a, *_, mode=mode: np.array(
            [rounded(x, F64, mode) if x else 0 for x in a.tolist()], F64
        ).view(I64)
        for mode in MODES
    },
}
UNSIGNED_LONG = {**INTEGER, "__umul64hi(a, b)": each(lambda a, b, *_: a * b >> 64)}


def _real(kind, letter, suffix):
    fma = "__fmaf" if kind is F32 else "__fma"
    rows = {
        "a / b": lambda a, b, *_: a / b,
        "1 / a": lambda a, *_: 1 / a,
        f"sqrt{suffix}(a)": lambda a, *_: np.sqrt(a),
        f"fmin{suffix}(a, b)": lambda a, b, *_: smaller(a, b),
        f"fmax{suffix}(a, b)": lambda a, b, *_: -smaller(-a, -b),
        f"floor{suffix}(a)": lambda a, *_: np.floor(a),
        f"ceil{suffix}(a)": lambda a, *_: np.ceil(a),
        f"rint{suffix}(a)": lambda a, *_: np.rint(a),
        f"copysign{suffix}(a, n)": lambda a, b, c, n: np.copysign(a, n),
        f"n * n - fabs{suffix}(n) > 0 ? a : -b": lambda a, b, c, n: np.where(abs(n) > 1, a, -b),
        "(a < b) + 2 * !(a >= c) + 4 * (b != c) + 8 * (a == b)": lambda a, b, c, n: (
            (a < b) + 2 * ~(a >= c) + 4 * (b != c) + 8 * (a == b)
        ),
        "BYTES(a == a ? a : 0, b == b ? b : 0)": lambda a, b, c, n: (
            7 << 16
            | whole(np.rint, np.uint8)(a.astype(F32), b, c, n).astype(U32) << 8
            | whole(np.rint, np.uint8)(b.astype(F32), b, c, n)
        ),
        "(int)(a == a ? a : 0)": whole(np.trunc, I32),
        "(unsigned long long)(a == a ? a : 0)": whole(np.trunc, U64),
        f"__{C_TYPES[kind]}2int_rn(a == a ? a : 0)": whole(np.rint, I32),
        f"__{C_TYPES[kind]}2ll_rd(a == a ? a : 0)": whole(np.floor, I64),
    }
    for mode in MODES:
        rows[f"__{letter}add_{mode}(a, b)"] = exactly(lambda a, b: a + b, kind, mode)
        rows[f"__{letter}mul_{mode}(a, b)"] = exactly(lambda a, b: a * b, kind, mode)
        rows[f"{fma}_{mode}(a, b, c)"] = exactly(lambda a, b, c: a * b + c, kind, mode)
    return rows


SINGLE = {
    **_real(F32, "f", "f"),
    "__saturatef(a)": lambda a, *_: np.where(a > 0, np.minimum(a, 1), 0),
    "__half2float(H(a))": lambda a, *_: half(a),
    "__high2float(__hadd2(H2(c, a), H2(n, b)))": lambda a, b, *_: half(half(a) + half(b)),
    "__low2float(__hmul2(H2(a, c), H2(b, n)))": lambda a, b, *_: half(half(a) * half(b)),
    "__hlt(H(a), H(b))": lambda a, b, *_: half(a) < half(b),
}
DOUBLE = {
    **_real(F64, "d", ""),
    **{f"__double2float_{mode}(a)": exactly(lambda a: a, F32, mode) for mode in MODES},
}
HALF = {
    "__high2float(__hfma2(H2(n, a), H2(a, b), H2(b, c)))": lambda a, b, c, n: half(
        half(a) * half(b) + half(c)
    ),
    "__low2float(__hmax2(H2(a, c), H2(b, n)))": lambda a, b, *_: np.maximum(half(a), half(b)),
    "__high2float(__hgt2(H2(c, a), H2(n, b)))": lambda a, b, *_: half(a) > half(b),
    "__half2float(__hsub(H(a), __habs(H(-b))))": lambda a, b, *_: half(half(a) - half(b)),
    "__high2float(B2(b, a))": lambda a, *_: bfloat(a),
    "__low2float(__hmul2(B2(a, c), B2(b, n)))": lambda a, b, *_: bfloat(bfloat(a) * bfloat(b)),
}


def _library(suffix):
    unary = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "atan": np.arctan}
    unary |= {"cbrt": np.cbrt, "erf": np.vectorize(math.erf), "rsqrt": lambda x: x**-0.5, "log1p": np.log1p}
    rows = {f"{name}{suffix}(a)": lambda a, *_, f=f: f(a.astype(F64)) for name, f in unary.items()}
    rows[f"pow{suffix}(a, b)"] = lambda a, b, *_: a.astype(F64) ** b
    rows[f"sin{suffix}(a * 1073741824)"] = lambda a, *_: np.sin(a.astype(F64) * 2**30)  # the slow reduction
    rows[f"fmod{suffix}(a, b)"] = lambda a, b, *_: np.fmod(a, b)
    return rows


FAMILIES = {
    "int": Family(I32, SIGNED),
    "unsigned": Family(U32, UNSIGNED),
    "long": Family(I64, LONG),
    "unsigned-long": Family(U64, UNSIGNED_LONG),
    "float": Family(F32, SINGLE),
    "double": Family(F64, DOUBLE),
    "half": Family(F32, HALF, ordinary=True),
    # CUDA's manual allows these functions up to 4 units in the last place.
    "float-library": Family(F32, _library("f"), 4, ordinary=True),
    "double-library": Family(F64, _library(""), 4, ordinary=True),
}
