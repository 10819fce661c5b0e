"""The values that a launch file gives to parameters and device variables, and their bytes."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

BFLOAT16 = "bfloat16"
"""NumPy has no such type, so its elements are kept as `uint16`."""
DTYPES = {
    **{f"{sign[:1] or 'i'}{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": BFLOAT16,
    "bool": "bool",
}
"""Element types, by the short name that a scalar uses."""
POINTER_BYTES = 8
_DEEPEST_STRUCT = 16


class BadValueError(Exception):
    """The caller knows the file and the key, and raises `InputError`."""


@dataclass(frozen=True, slots=True)
class Pointer:
    buffer: str
    offset: int = 0
    """In bytes."""


@dataclass(frozen=True, slots=True)
class Load:
    """Bytes of a buffer, as they are when the launch starts."""

    buffer: str
    offset: int
    size: int


Piece: TypeAlias = bytes | Pointer | Load
Pieces: TypeAlias = tuple[Piece, ...]
"""One parameter or variable, end to end."""


def size_of(pieces: Sequence[Piece]) -> int:
    return sum(
        len(each) if isinstance(each, bytes) else each.size if isinstance(each, Load) else POINTER_BYTES
        for each in pieces
    )


def unknown(what: str, name: object, known: Collection[str]) -> BadValueError:
    nearest = difflib.get_close_matches(str(name), list(known), 1)
    listed = f"expected one of {', '.join(sorted(known)[:20])}" if known else "there is none"
    return BadValueError(
        f"unknown {what} {name!r}; " + (f"did you mean {nearest[0]!r}?" if nearest else listed)
    )


def check_keys(table: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise BadValueError(f"expected a table, and got {table!r:.60}")
    for key in table:
        if key not in known:
            raise unknown("key", key, known)
    return table


def whole(value: object, name: str, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise BadValueError(f"{name} is {value!r:.60}; expected a whole number from {low:,} to {high:,}")
    return value


def storage(dtype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype == BFLOAT16 else dtype)


def stored(numbers: Array, dtype: str) -> Array:
    if dtype != BFLOAT16:
        return numbers.astype(dtype)
    bits = numbers.astype(np.float32).view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(numbers), 0x7FFF, nearest).astype(np.uint16)


def readable(data: bytes, dtype: str) -> Array:
    """`bfloat16` comes back as `float32`."""
    elements = np.frombuffer(data, storage(dtype))
    return (elements.astype(np.uint32) << 16).view(np.float32) if dtype == BFLOAT16 else elements


def converted(numbers: Sequence[object], dtype: str) -> Array:
    """Refuses what the type cannot hold."""
    is_float = "float" in dtype
    limits = (0, 1) if is_float or dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for each in numbers:
        if not isinstance(each, int | float) or (isinstance(each, float) and not is_float):
            raise BadValueError(f"{each!r:.60} is not a value of type {dtype}")
        if isinstance(each, int) and not (
            abs(each) < 1 << 64 if is_float else limits[0] <= each <= limits[1]
        ):
            raise BadValueError(f"{each} does not fit in {dtype}")
    if not is_float:
        return np.array(numbers, dtype)
    exact = np.array(numbers, np.float64)
    with np.errstate(over="ignore"):
        result = stored(exact, dtype)
    if (lost := np.isinf(readable(result.tobytes(), dtype)) & np.isfinite(exact)).any():
        raise BadValueError(f"{exact[lost][0]} does not fit in {dtype}")
    return result


@dataclass(frozen=True, slots=True)
class Buffer:
    dtype: str
    initial: Array
    placed: tuple[tuple[int, Pieces], ...] = ()
    """Values at byte offsets, which are written once every buffer has its address."""


def _number(value: int | float, size: int) -> bytes:
    """A cubin records only sizes, so TOML's type decides between integer and float."""
    is_float = isinstance(value, float)
    dtype = DTYPES.get(f"{'f' if is_float else 'i' if value < 0 else 'u'}{size * 8}")
    if dtype is None:
        raise BadValueError(
            f"no {'float' if is_float else 'integer'} has {size} bytes; use {{struct = [...]}}"
        )
    return _packed(value, dtype)


@functools.lru_cache(4096)
def _packed_integer(value: int, dtype: str) -> bytes:
    return converted([value], dtype).tobytes()


def _packed(value: object, dtype: str) -> bytes:
    """A search makes thousands of launches with much the same integers. As keys, 0.0 and -0.0 would be one."""
    if type(value) is int:
        return _packed_integer(value, dtype)
    return converted(value if isinstance(value, list) else [value], dtype).tobytes()


def _element(table: dict[str, Any], key: str, buffers: Mapping[str, Buffer]) -> tuple[str, int, int]:
    """A buffer's name, and the offset and size of one element."""
    name = check_keys(table, (key, "index"))[key]
    if not isinstance(name, str) or name not in buffers:
        raise unknown("buffer", name, buffers)
    elements = buffers[name].initial
    index = whole(table.get("index", 0), "index", 0, elements.size - (key == "load"))
    return name, index * elements.itemsize, elements.itemsize


def _sized(value: object, buffers: Mapping[str, Buffer], depth: int = 0) -> tuple[Pieces, int]:
    """With its alignment. A bare number has 4 bytes here, and a boolean 1."""
    match value:
        case int() | float():
            size = 1 if isinstance(value, bool) else 4
            return (_number(value, size),), size
        case str():
            return _sized({"buffer": value}, buffers)
        case {"buffer": _} if isinstance(value, dict):
            return (Pointer(*_element(value, "buffer", buffers)[:2]),), POINTER_BYTES
        case {"load": _} if isinstance(value, dict):
            load = Load(*_element(value, "load", buffers))
            return (load,), load.size
        case {"struct": list(members)} if depth < _DEEPEST_STRUCT:
            check_keys(value, ("struct",))
            return _struct([_sized(each, buffers, depth + 1) for each in members])
        case dict() if len(value) == 1 and "struct" not in value:
            ((name, numbers),) = check_keys(value, [*DTYPES, "struct", "load", "buffer"]).items()
            return (_packed(numbers, DTYPES[name]),), storage(DTYPES[name]).itemsize
    raise BadValueError(
        f"{value!r:.60} is not a value; expected a buffer's name, a number, or a table such as {{f16 = 1.0}}"
    )


def _struct(members: Sequence[tuple[Pieces, int]]) -> tuple[Pieces, int]:
    pieces, end = list[Piece](), 0
    for member, alignment in members:
        padded = (bytes(-end % alignment), *member)
        pieces += padded
        end += size_of(padded)
    widest = max((alignment for _, alignment in members), default=1)
    return (*pieces, bytes(-end % widest)), widest


def pieces_of(value: object, buffers: Mapping[str, Buffer]) -> Pieces:
    """Where nothing says its size."""
    return _sized(value, buffers)[0]


def check_value(value: object, buffers: Mapping[str, Buffer]) -> None:
    """All that can be said before the size is known."""
    if not isinstance(value, int | float):
        _sized(value, buffers)


def encoded(value: object, size: int, buffers: Mapping[str, Buffer]) -> Pieces:
    """For a parameter or variable of `size` bytes, which it must fill."""
    if isinstance(value, int | float):
        return (_number(value, size),)
    if isinstance(value, Buffer):
        pieces: Pieces = (value.initial.tobytes(),)
    elif isinstance(value, list):
        if not value or size % len(value):
            raise BadValueError(f"{len(value)} values cannot fill {size} bytes evenly")
        floats = any(isinstance(each, float) for each in value)
        items = [float(each) if floats and type(each) is int else each for each in value]
        pieces = tuple(piece for each in items for piece in encoded(each, size // len(value), buffers))
    else:
        pieces = _sized(value, buffers)[0]
    if size_of(pieces) != size:
        what = f"the address of buffer {value!r}" if isinstance(value, str) else "the value"
        raise BadValueError(f"{what} has {size_of(pieces)} bytes, and the binary expects {size}")
    return pieces
