"""Sets of SASS opcodes and modifiers, for code that follows a run instruction by instruction and has no IR."""

from __future__ import annotations

import math
import re

from cuwarden.isa.model import Immediate, Operand, Register, Statement

GLOBAL_LOADS = frozenset(("LDG", "LD", "LDGSTS", "UBLKCP"))
GLOBAL_ATOMICS = frozenset(("ATOM", "ATOMG", "RED", "REDG"))
GLOBAL_STORES = GLOBAL_ATOMICS | {"STG", "ST", "SUST", "UTMASTG"}
FETCHING_ATOMICS = frozenset(("ATOM", "ATOMG", "ATOMS"))
SHARED_STORES = frozenset(("STS", "STSM", "ATOMS", "LDGSTS"))
SHARED_LOADS = frozenset(("LDS", "LDSM"))
SHARED_ACCESSES = SHARED_STORES | SHARED_LOADS
TENSOR_PRODUCTS = frozenset(("HMMA", "HGMMA", "DMMA", "IMMA", "IGMMA"))
BARRIERS = frozenset(("BAR",))
ORDERING = BARRIERS | {"MEMBAR", "DEPBAR"}
COMPARISONS = frozenset(("ISETP", "UISETP", "FSETP", "DSETP", "HSETP2", "FSET"))
BIT_TESTS = frozenset(("LOP3", "ULOP3"))
"""With a predicate among their results, they compare a masked value with zero."""
SHUFFLES = frozenset(("SHFL",))
FROM_OTHER_THREADS = SHUFFLES | {"LDS", "LDSM", "LDL", "REDUX", "VOTE", "HMMA", "IMMA"}
"""Their results do not follow from the thread's own registers and global memory. A spill counts too."""
JUMPS = frozenset(("BRA", "EXIT"))
CONVERGENCE = JUMPS | {"BSSY", "BSYNC", "NOP", "RET", "YIELD", "WARPSYNC", "BREAK", "BMOV"}
"""They steer threads and compute nothing."""

BY_LANE = GLOBAL_ATOMICS | SHARED_ACCESSES | {"LD", "LDG", "LDL", "ST", "STG", "STL"}
"""The accesses for which each lane gives an address: not bulk copies, textures, `wgmma` or mbarriers."""
PLAIN_STORES = frozenset(("ST", "STG", "STS", "STL", "STSM", "STAS", "SUST", "UTMASTG"))
PLAIN_SHARED_LOADS = frozenset(("LD", "LDS"))
ASYNC_COPIES = frozenset(("LDGSTS",))
MATRIX_ACCESSES = frozenset(("LDSM", "STSM"))
SPECIAL_READS = frozenset(("S2R", "S2UR"))
SELECTS = frozenset(("SEL", "USEL", "FSEL"))
CLAMPS = frozenset(("FMNMX", "HMNMX2", "IMNMX", "VIMNMX"))
FLOAT_SUMS = frozenset(("FADD", "FFMA", "DADD", "DFMA", "HADD2", "HFMA2")) | TENSOR_PRODUCTS
TO_WHOLE_NUMBERS = frozenset(("F2I", "FRND"))
INTEGER_COMPARISONS = frozenset(("ISETP", "UISETP"))
BROADCASTS = frozenset(("R2UR", "REDUX", "CREDUX"))
"""They give a whole warp one value."""
LIBRARY_TESTS: dict[float, str] = {126: "MUFU", 152: "F2I", 105615: "F2I", 2147483648: "F2I"}
"""What `exp2f`, `powf`, `sinf` and `sin` of CUDA 12 and 13 compare a value with, and the opcode that it goes to."""

_FLOPS = {
    **dict.fromkeys(("FADD", "FMUL", "FMNMX", "MUFU", "DADD", "DMUL"), 1),
    **dict.fromkeys(("FFMA", "DFMA", "HADD2", "HMUL2", "HMNMX2", "FADD2", "FMUL2"), 2),
    **dict.fromkeys(("HFMA2", "FFMA2"), 4),
}
_PRODUCT = re.compile(r"(16|8)(8)(\d+)|(\d+)x(\d+)x(\d+)")
_COPIES = frozenset(("MOV", "UMOV", "PRMT", "SEL", "FSEL", "SHFL", "R2UR", "LDC", "ULDC", "LDCU"))
_ARITHMETIC = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA", "FMNMX", "MUFU", "FRND"), "float32"),
    **dict.fromkeys(("DADD", "DMUL", "DFMA", "DMMA"), "float64"),
    **dict.fromkeys(("HADD2", "HMUL2", "HFMA2", "HMNMX2"), "float16"),
}
_CONVERSIONS = frozenset(("F2F", "F2FP", "I2F", "I2FP"))
_FORMATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "F16x2": "float16"}
_ON_64_BITS = frozenset(("WIDE", "X", "HI", "EX", "64", "U64", "S64"))
_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


def is_copy(statement: Statement) -> bool:
    """Whether it passes some of its input on unchanged."""
    return statement.opcode in _COPIES or "MOV" in statement.modifiers


def is_constant(statement: Statement) -> bool:
    """For an instruction that reads no register and no bank: whether it reads no special register either."""
    return statement.opcode not in ("S2R", "S2UR")


def starts_division(statement: Statement) -> bool:
    """An integer division first makes a float of its divisor, rounded up."""
    return statement.opcode == "I2F" and "RP" in statement.modifiers


def marks_of_64_bits(statement: Statement) -> frozenset[str]:
    """The modifiers that show work on 64 bits. The opcode says less: a carry is added by `IMAD.X` or `IADD3.X`."""
    return _ON_64_BITS.intersection(statement.modifiers)


def access_bytes(statement: Statement) -> int:
    return next((_BYTES[each] for each in statement.modifiers if each in _BYTES), 4)


def float_formats(statement: Statement) -> list[str]:
    """Those that its modifiers name, as NumPy does."""
    named = (each.removesuffix("_V2") for each in statement.modifiers)
    return [_FORMATS[each] for each in named if each in _FORMATS]


def float_result(statement: Statement) -> str | None:
    opcode, formats = statement.opcode, float_formats(statement)
    if "MMA" in statement.modifiers:  # `HFMA2.MMA` is how sm_80 loads a constant
        return None if all(str(each) in ("RZ", "-RZ") for each in statement.operands[1:3]) else "float16"
    if any(each.endswith("MERGE_C") for each in statement.modifiers):  # floats of 8 or 4 bits
        return None
    if opcode in _CONVERSIONS:
        return next(iter(formats), "float16" if opcode == "F2FP" else "float32")
    if opcode in ("HMMA", "HGMMA") or opcode in _ARITHMETIC:
        return next(iter(formats), _ARITHMETIC.get(opcode))
    return None


def multiplied_type(statement: Statement) -> str | None:
    """Of the floats that a tensor core takes."""
    if statement.opcode not in ("HMMA", "HGMMA"):
        return _ARITHMETIC.get(statement.opcode)
    return (
        "float32"
        if "TF32" in statement.modifiers
        else "bfloat16"
        if "BF16" in statement.modifiers
        else "float16"
    )


def float_operand(statement: Statement) -> str | None:
    formats = float_formats(statement)
    if statement.opcode in TENSOR_PRODUCTS:
        return multiplied_type(statement)
    if statement.opcode in ("F2F", "F2FP", "F2I"):
        return formats[-1] if len(formats) > (statement.opcode != "F2I") else "float32"
    kind = _ARITHMETIC.get(statement.opcode)
    return "bfloat16" if kind == "float16" and "bfloat16" in formats else kind


def operations(statement: Statement) -> int:
    """On floats and tensor cores, by a whole warp. A multiply-add is two."""
    opcode = statement.opcode
    if opcode.endswith("MMA") and (
        shape := next(filter(None, map(_PRODUCT.fullmatch, statement.modifiers)), None)
    ):
        warps = 4 if opcode.endswith("GMMA") else 1
        return 2 * math.prod(int(each) for each in shape.groups() if each) // warps
    loads_constant = opcode == "HFMA2" and str(statement.operands[1]) == "-RZ"
    return 0 if loads_constant else 32 * _FLOPS.get(opcode, 0)


def compared(statement: Statement) -> tuple[Operand, ...]:
    """The operands of one of `COMPARISONS` that follow what it writes: a register, or two predicates."""
    return statement.operands[1 if statement.opcode == "FSET" else 2 :]


def equals(statement: Statement) -> int | None:
    """The constant that it tests an integer for equality with."""
    if statement.opcode not in INTEGER_COMPARISONS or "EQ" not in statement.modifiers:
        return None
    right = compared(statement)[1]
    return int(right.value) if isinstance(right, Immediate) else 0 if str(right) in ("RZ", "URZ") else None


def joined_with(statement: Statement) -> tuple[int, bool] | None:
    """For `a < b AND p` or `OR p`: the position of `p`, and the value at which it leaves the result to `a < b`."""
    if statement.opcode not in COMPARISONS or len(compared(statement)) < 3 or "XOR" in statement.modifiers:
        return None
    position = len(statement.operands) - len(compared(statement)) + 2
    predicate = statement.operands[position]
    is_negated = isinstance(predicate, Register) and predicate.negated
    return position, ("AND" in statement.modifiers) != is_negated
