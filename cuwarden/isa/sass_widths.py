"""How many registers each operand of a SASS instruction stands for.

A rule gives one width for each operand that is not a predicate, in order; those left over have one register.
It gives None for a form that it does not know. A width on an address is that of its base register.
The widths are those that `nvdisasm -plr` 13.5 shows on sm_75 to sm_121.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeAlias

from cuwarden.isa.model import Address, Immediate, Keyword, Operand, Register, RegisterKind, Statement

Widths: TypeAlias = tuple[int, ...] | None
Rule: TypeAlias = Callable[[Statement], Widths]

_BYTES = {
    **dict.fromkeys(("U8", "S8"), 1),
    **dict.fromkeys(("U16", "S16"), 2),
    **dict.fromkeys(("64", "U64", "S64", "SD64", "F64", "F32x2", "F16x4", "BF16x4", "E4M3x8", "E5M2x8"), 8),
    **dict.fromkeys(("128", "F32x4", "F16x8", "BF16x8", "E4M3x16", "E5M2x16"), 16),
    "256": 32,
}
_WIDE = frozenset(name for name, size in _BYTES.items() if size > 4)
_COORDINATES = {"1D": 1, "2D": 2, "3D": 3, "4D": 4, "5D": 5, "CUBE": 3, "1D_BUFFER": 1}
_COORDINATES |= {"ARRAY_1D": 2, "ARRAY_2D": 3, "ARRAY_CUBE": 4, "1D_ARRAY": 2, "2D_ARRAY": 3}


def is_predicate(operand: Operand) -> bool:
    kinds = (RegisterKind.PREDICATE, RegisterKind.UNIFORM_PREDICATE)
    return isinstance(operand, Register) and operand.kind in kinds


def _values(statement: Statement) -> list[Operand]:
    return [operand for operand in statement.operands if not is_predicate(operand)]


def _is_uniform(operand: Operand) -> bool:
    return isinstance(operand, Register) and operand.kind is RegisterKind.UNIFORM


def _count(statement: Statement, *modifiers: str) -> int:
    return sum(modifier in modifiers for modifier in statement.modifiers)


def _lookup(statement: Statement, table: dict[str, int], default: int = 0) -> int:
    return next((table[modifier] for modifier in statement.modifiers if modifier in table), default)


def fixed(*widths: int) -> Rule:
    return lambda _: widths


# Arithmetic


def single(statement: Statement) -> Widths:
    return () if _WIDE.isdisjoint(statement.modifiers) else None


def typed(statement: Statement) -> Widths:
    """`IADD.64`, `ISETP.GE.U64`, `FRND.F64`: every value is a pair."""
    return () if _WIDE.isdisjoint(statement.modifiers) else (2, 2, 2, 2)


def multiply(statement: Statement) -> Widths:
    """`.HI` keeps the high half of a 64-bit sum, so its addend is a pair too."""
    if "WIDE" in statement.modifiers:
        return (2, 1, 1, 2)
    return (1, 1, 1, 2) if "HI" in statement.modifiers else single(statement)


def packed_fp32(statement: Statement) -> Widths:
    """`FFMA2`, from sm_100: a source is a pair unless `.F32` spreads one value over both halves."""
    suffixes = (getattr(operand, "suffixes", ()) for operand in _values(statement)[1:])
    return (2, *(1 if "F32" in suffix else 2 for suffix in suffixes))


def float_to_float(statement: Statement) -> Widths:
    types = [name for name in statement.modifiers if name in ("F16", "BF16", "F32", "F64")]
    return tuple(1 + (name == "F64") for name in types) if len(types) == 2 else None


def float_to_integer(statement: Statement) -> Widths:
    return (1 + _count(statement, "U64", "S64"), 1 + _count(statement, "F64"))


def integer_to_float(statement: Statement) -> Widths:
    return (1 + _count(statement, "F64"), 1 + _count(statement, "U64", "S64"))


def special_pair(statement: Statement) -> Widths:
    return () if "32" in statement.modifiers else (2,)


def match(statement: Statement) -> Widths:
    return (1, 1 + _count(statement, "U64"))


# Memory


def access_bytes(statement: Statement) -> int:
    return _lookup(statement, _BYTES, 4)


def access(statement: Statement) -> Widths:
    """A load, store or atomic. A 256-bit access names two groups of four, and a mask of words."""
    size, values = access_bytes(statement), _values(statement)
    if not values:
        return None
    if size == 32 and isinstance(values[-1], Immediate) and values[-1].value != 0xFF:
        return None
    if _count(statement, "TEXUNPACK", "HDRUNPACK"):
        return None
    width = min(4, max(1, size // 4))
    return tuple(1 if isinstance(operand, Address) else width for operand in values)


def matrix_registers(statement: Statement) -> int:
    return _lookup(statement, {"2": 2, "4": 4}, 1) * (1 + _count(statement, "MT1616"))


def matrix_access(statement: Statement) -> Widths:
    if matrix_registers(statement) > 4:
        return None
    return tuple(
        1 if isinstance(value, Address) else matrix_registers(statement) for value in _values(statement)
    )


def matrix_move(statement: Statement) -> Widths:
    return {"MT88": (1, 1), "M832": (2, 1)}.get(statement.modifiers[-1]) if statement.modifiers else None


def tensor_memory(statement: Statement) -> Widths:
    repeats = _lookup(statement, {f"x{1 << power}": 1 << power for power in range(8)}, 1)
    width = repeats * _lookup(statement, {"16dp128bit": 2, "16dp256bit": 4}, 1)
    values = _values(statement)
    if len(values) != 2 or width > 128:
        return None
    return tuple(1 if isinstance(value, Address) else width for value in values)


def memory_barrier(statement: Statement) -> Widths:
    """`SYNCS`: a barrier's state is 64 bits; a count or a phase is 32."""
    if _count(statement, "LD", "EXCH", "CAS"):
        return (2, 1, 2, 2)
    if "ARRIVE" in statement.modifiers:
        return (2,) if statement.operands and isinstance(statement.operands[0], Register) else None
    return () if _count(statement, "PHASECHK", "CCTL", "FLUSH") else None


def bulk_copy(statement: Statement) -> Widths:
    """The destination is a global address, or a shared one and its barrier; the source is either address."""
    spaces = [name for name in statement.modifiers if name in ("G", "S")]
    if len(spaces) != 2 or _count(statement, "COUNTED", "DST_G_BYTE_MASK", "MULTICAST32"):
        return None
    return (2, 2 if spaces[1] == "G" else 1, 1, 2)


def tensor_copy(leading: int) -> Rule:
    """TMA: `leading` registers (shared address, barrier) and the coordinates; then the map's address."""

    def rule(statement: Statement) -> Widths:
        coordinates = _lookup(statement, _COORDINATES)
        if not coordinates or any(
            re.match("TENSOR_|COUNTED|MULTICAST32", name) for name in statement.modifiers
        ):
            return None
        if _count(statement, "GATHER4", "SCATTER4"):
            if coordinates != 2:
                return None
            coordinates = 5
        rest = (2 if isinstance(value, Address) else 1 for value in _values(statement)[2:])
        return (leading + coordinates, 2, *rest)

    return rule


# Textures and surfaces


def _texture_results(statement: Statement, mask: Operand) -> tuple[int, int]:
    """The second destination takes the first two registers, and the first the rest."""
    components = 4
    if isinstance(mask, Immediate) and isinstance(mask.value, int):
        components = (mask.value & 0xF).bit_count()
    if "F16" in statement.modifiers:
        return (int(components > 2), min(components, 1))
    return (max(components - 2, 0), min(components, 2))


def _texture_handles(statement: Statement, values: list[Operand], bindless: int) -> list[int] | None:
    uniform = sum(map(_is_uniform, values))
    if uniform > 1 or _count(statement, "UAI", "UAOFFI", "ULB", "ULC", "ULL", "UMS"):
        return None
    return [1 if bindless else 2] * len(values)


def texture(statement: Statement) -> Widths:
    """`TEX Rd2, Rd, Ra, Rb, ..., 2D, mask`: Ra starts the coordinates and Rb the other arguments."""
    values = _values(statement)
    shapes = [value.text for value in values if isinstance(value, Keyword)]
    if len(shapes) != 1 or shapes[0] not in _COORDINATES or "LC" in statement.modifiers:
        return None
    # TLD4 names its component first, and that may be B too.
    bindless = _count(statement, "B") - (statement.opcode == "TLD4" and not _count(statement, "R", "G", "A"))
    first = _COORDINATES[shapes[0]]
    second = bindless + _count(statement, "LB", "LL", "AOFFI", "DC", "MS") + 2 * _count(statement, "PTP")
    if statement.opcode == "TXD":
        array = "ARRAY" in shapes[0]
        second = 2 * (first - array)
        first += bindless + (not array and "AOFFI" in statement.modifiers)
    elif "SCR" in statement.modifiers:
        # The scalar form deals at most four arguments out over the two operands.
        total = first + second
        if total > 4:
            return None
        first, second = (total + 1) // 2, total // 2
    sources = [value for value in values[2:4] if isinstance(value, Register) and not _is_uniform(value)]
    handles = _texture_handles(statement, values[2 + len(sources) :], bindless)
    if handles is None or max(first, second) > 4 or (second and len(sources) < 2):
        return None
    return (*_texture_results(statement, values[-1]), *(first, second)[: len(sources)], *handles)


def texture_query(statement: Statement) -> Widths:
    values, bindless = _values(statement), _count(statement, "B")
    if len(values) < 4 or (bindless and any(map(_is_uniform, values))):
        return None
    level = values[3] != Keyword("TEX_HEADER_TEXTURE_TYPE")
    return (*_texture_results(statement, values[-1]), max(1, bindless + level), 1, 2)


def surface(statement: Statement) -> Widths:
    coordinates = _lookup(statement, _COORDINATES)
    if not coordinates or "UAI" in statement.modifiers:
        return None
    data = max(1, access_bytes(statement) // 4)
    if "P" in statement.modifiers:
        data = _lookup(statement, {"R": 1, "RG": 2}, 4)
    if statement.opcode == "SULD":
        return (data, coordinates)
    if statement.opcode == "SUATOM":
        return (data, coordinates, data * (1 + _count(statement, "CAS")))
    return (coordinates, data)


# Matrix multiplication

_ELEMENT_BITS = {"HMMA": 16, "IMMA": 8, "BMMA": 1, "DMMA": 64, "QMMA": 8, "OMMA": 4}
_SHAPE = re.compile(r"(16|8)x?(8)x?(\d{1,3})|(64)x(\d{1,3})x(\d{1,3})")


def _shape(statement: Statement) -> tuple[int, ...]:
    found = next(filter(None, map(_SHAPE.fullmatch, statement.modifiers)), None)
    return tuple(int(size) for size in found.groups() if size) if found else ()


def _accumulator_bits(statement: Statement) -> int:
    return 64 if statement.opcode == "DMMA" else _lookup(statement, {"F16": 16, "F32": 32}, 32)


def warp_multiply(statement: Statement) -> Widths:
    """Each of 32 threads holds an equal share of D, A, B and C. A sparse A is half as large."""
    shape = _shape(statement)
    # What a uniform predicate operand does here is not known.
    if not shape or any(map(is_predicate, statement.operands)):
        return None
    if statement.opcode == "HMMA" and shape == (8, 8, 4):
        return (2, 2, 2, 2)
    m, n, k = shape
    bits = _lookup(statement, {"TF32": 32, "U4": 4, "S4": 4}, _ELEMENT_BITS[statement.opcode])
    sparse = _count(statement, "SP")
    if k * bits >> sparse < 128:
        return None
    accumulator = m * n * _accumulator_bits(statement) // 1024
    metadata = 2 if sparse and "SF" in statement.modifiers else 1
    return (accumulator, m * k * bits // 1024 >> sparse, k * n * bits // 1024, accumulator, metadata)


def warpgroup_multiply(statement: Statement) -> Widths:
    """`HGMMA D, [A,] gdesc, C` on sm_90a. `gdesc` names the descriptors of A and B, a pair each."""
    shape, values = _shape(statement), _values(statement)
    if not shape or len(values) < 3:
        return None
    if statement.opcode == "HGMMA" and (shape[2] >> _count(statement, "SP") == 8) != (
        "TF32" in statement.modifiers
    ):
        return None
    if _count(statement, "F16", "TF32") > 1:
        return None
    accumulator = shape[1] * _accumulator_bits(statement) // 64
    return (
        (accumulator, 4, accumulator) if isinstance(values[1], Address) else (accumulator, 4, 4, accumulator)
    )


def tensor_multiply(statement: Statement) -> Widths:
    """`UTCHMMA A, B, D, metadata, idesc, lanes or scales`, from sm_100a."""
    values = _values(statement)
    if len(values) < 5 or not isinstance(values[0], Address) or "LUTB" in statement.modifiers:
        return None
    scaled = isinstance(values[-1], Address)
    last = 2 if scaled else 8 if "2CTA" in statement.modifiers else 4
    if "WS" in statement.modifiers:
        last = 2 if "2CTA" not in statement.modifiers and not scaled else 0
    return (2 if values[0].prefix == "gdesc" else 1, 2, 1, 1, 1, last)


def tensor_allocate(statement: Statement) -> Widths:
    return (2, 2, 2) if "2CTA" in statement.modifiers and "FIND_AND_SET" not in statement.modifiers else ()
