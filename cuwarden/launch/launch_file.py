"""Reads a launch file: buffers, device variables, and the launches to make in order."""

from __future__ import annotations

import contextlib
import math
import os
import tomllib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cuwarden.binaries.sniff import decode
from cuwarden.errors import InputError
from cuwarden.launch import values
from cuwarden.launch.values import Array, BadValueError, Buffer, check_keys, unknown, whole

Shape: TypeAlias = tuple[int, int, int]

MAX_THREADS = 1024
_GRID_LIMITS = ((1 << 31) - 1, 65535, 65535)
_BLOCK_LIMITS = (MAX_THREADS, MAX_THREADS, 64)
_MAX_ELEMENTS = 1 << 34
_MAX_STEP = 1 << 24
_MAX_STACK = 512 << 10
_BUFFER_KEYS = ("dtype", "size", "fill", "values", "file", "low", "high", "step", "start", "among")
_FILLS = ("zeros", "random", "whole", "arange", "rising")


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: str
    grid: Shape
    block: Shape | None
    """None leaves it, like `shared_bytes`, to the kernel's attributes or Triton's metadata."""
    shared_bytes: int | None
    args: tuple[object, ...]


@dataclass(frozen=True, slots=True)
class LaunchFile:
    name: str
    buffers: Mapping[str, Buffer]
    globals: Mapping[str, object]
    launches: tuple[Launch, ...]
    stack_bytes: int | None = None


LaunchInput: TypeAlias = LaunchFile | str | os.PathLike[str] | dict[str, Any]
"""A path, or the tables that such a file holds."""


@contextlib.contextmanager
def blaming(name: str, key: str = "") -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise InputError(name, f"{key}: {error}" if key else str(error)) from None


def read_launch(source: LaunchInput) -> LaunchFile:
    if isinstance(source, LaunchFile):
        return source
    if isinstance(source, dict):
        return _launch_file(source, "<launch>", Path())
    name = os.fspath(source)
    try:
        document = tomllib.loads(decode(Path(name).read_bytes()))
    except OSError as error:
        raise InputError(name, f"the launch file cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(name, f"the launch file is not valid TOML: {error}") from None
    return _launch_file(document, name, Path(name).parent)


def _launch_file(document: dict[str, Any], name: str, folder: Path) -> LaunchFile:
    with blaming(name):
        check_keys(document, ("seed", "stack_bytes", "buffers", "globals", "launch"))
        seed = whole(document.get("seed", 0), "seed", 0, (1 << 63) - 1)
        stack = document.get("stack_bytes")
        stack = None if stack is None else whole(stack, "stack_bytes", 16, _MAX_STACK)
        for key in ("buffers", "globals"):
            if not isinstance(document.get(key, {}), dict):
                raise BadValueError(f"{key} must be a table, such as [{key}]")
        if not isinstance(document.get("launch"), list) or not document["launch"]:
            raise BadValueError("it needs at least one [[launch]], with two pairs of brackets")

    buffers, variables, launches = {}, {}, []
    for key, table in document.get("buffers", {}).items():
        with blaming(name, f"buffers.{key}"):
            buffers[key] = _buffer(table, key, seed, folder)
    for key, table in document.get("buffers", {}).items():
        with blaming(name, f"buffers.{key}"):
            buffers[key] = with_placed(buffers[key], table.get("put", {}), buffers)
    for key, value in document.get("globals", {}).items():
        with blaming(name, f"globals.{key}"):
            if isinstance(value, dict) and "dtype" in value:
                check_keys(value, _BUFFER_KEYS)
                value = _buffer(value, key, seed, folder)
            else:
                for each in value if isinstance(value, list) else [value]:
                    values.check_value(each, buffers)
            variables[key] = value
    for number, table in enumerate(document["launch"], 1):
        with blaming(name, f"launch {number}"):
            launches.append(_launch(table, buffers))
    return LaunchFile(name, buffers, variables, tuple(launches), stack)


def _buffer(given: object, name: str, seed: int, folder: Path) -> Buffer:
    table = check_keys(given, (*_BUFFER_KEYS, "put"))
    if len(sources := [key for key in ("fill", "values", "file") if key in table]) > 1:
        raise BadValueError(f"it has both {sources[0]} and {sources[1]}; keep one")
    if table.keys() & {"low", "high"} and table.get("fill") not in ("random", "whole", "rising"):
        raise BadValueError('low and high need fill = "random"')
    if "among" in table and "fill" not in table:
        raise BadValueError('among needs a fill, such as "random"')
    if "step" in table and table.get("fill") != "arange":
        raise BadValueError('step needs fill = "arange"')
    if "start" in table and table.get("fill") not in ("arange", "rising"):
        raise BadValueError('start needs fill = "arange" or "rising"')
    loaded = _array_file(table["file"], folder) if "file" in table else None
    dtype = table.get("dtype", None if loaded is None else loaded.dtype.name)
    if dtype is None:
        raise BadValueError('it needs a dtype, such as "float32"')
    if dtype not in values.DTYPES.values():
        raise unknown("dtype", dtype, list(values.DTYPES.values()))
    size = whole(table["size"], "size", 1, _MAX_ELEMENTS) if "size" in table else None

    if loaded is not None:
        if loaded.dtype.name != ("float32" if dtype == values.BFLOAT16 else dtype):
            raise BadValueError(f"{table['file']} holds {loaded.dtype.name}, and dtype is {dtype}")
        elements = values.stored(loaded.ravel(), dtype)
    elif "values" in table:
        if not isinstance(table["values"], list):
            raise BadValueError("values must be a list of numbers")
        elements = values.converted(table["values"], dtype)
    elif size is None:
        raise BadValueError("it needs a size, values or a file")
    else:
        elements = filled(table, dtype, size, name, seed)
    if not elements.size or size not in (None, elements.size):
        raise BadValueError(f"it has {elements.size:,} values; expected {size or 'at least one'}")
    elements.flags.writeable = False
    return Buffer(dtype, elements)


def with_placed(buffer: Buffer, given: object, buffers: Mapping[str, Buffer]) -> Buffer:
    if not isinstance(given, dict) or not all(str(key).isascii() and str(key).isdigit() for key in given):
        raise BadValueError('put must be a table of values by byte offset, such as {0 = "x", 8 = 3}')
    placed = tuple((int(key), values.pieces_of(value, buffers)) for key, value in given.items())
    for offset, pieces in placed:
        if offset + values.size_of(pieces) > buffer.initial.nbytes:
            raise BadValueError(f"put: the value at byte {offset:,} ends beyond the buffer")
    return replace(buffer, placed=placed) if placed else buffer


def _array_file(name: object, folder: Path) -> Array:
    if not isinstance(name, str):
        raise BadValueError(f"file is {name!r:.60}; expected the path of a .npy file")
    try:
        with (folder / name).open("rb") as stream:
            return np.asarray(np.lib.format.read_array(stream, allow_pickle=False))
    except OSError as error:
        raise BadValueError(f"{name} cannot be read: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise BadValueError(f"{name} is not a .npy file of numbers: {error}") from None


def filled(table: Mapping[str, Any], dtype: str, size: int, name: str, seed: int = 0) -> Array:
    """A longer buffer starts as a shorter one does. Each name has its own stream of random numbers."""
    stream = seed, zlib.crc32(name.encode())
    elements = _regular(table, dtype, size, stream)
    if "among" in table:
        if not isinstance(table["among"], list) or not table["among"]:
            raise BadValueError("among must be a list of numbers, such as [-1] or [inf, nan]")
        chosen = elements[stream[1] % 3 :: 3]
        chosen[:] = np.resize(values.converted(table["among"], dtype), len(chosen))
    return elements


def _regular(table: Mapping[str, Any], dtype: str, size: int, stream: tuple[int, int]) -> Array:
    fill = table.get("fill", "zeros")
    if fill not in _FILLS:
        raise unknown("fill", fill, _FILLS)
    if fill == "zeros":
        return np.zeros(size, values.storage(dtype))
    start = whole(table.get("start", 0), "start", -_MAX_ELEMENTS, _MAX_ELEMENTS)
    if fill == "arange":
        step = table.get("step", 1)
        if not ("float" in dtype and isinstance(step, float) and abs(step) <= _MAX_STEP):
            step = whole(step, "step", -_MAX_STEP, _MAX_STEP)
        values.converted([max(size - 1 - start, 0) * step], dtype)
        return values.stored(np.arange(-start, size - start).clip(0) * step, dtype)
    is_float = "float" in dtype
    low = table.get("low", -1.0 if is_float else 0)
    high = table.get("high", 1.0 if is_float else 2 if dtype == "bool" else 100)
    values.converted([low, high - 1 if type(high) is int else high], dtype)
    if not (low < high and math.isfinite(high - low)):
        raise BadValueError(f"low is {low} and high is {high}; expected a finite range from low up to high")
    random = np.random.default_rng(stream)
    if fill == "rising":
        steps = random.uniform(low, high, size) if is_float else random.integers(low, high, size)
        sums = np.cumsum(steps * (np.arange(size) > start))
        values.converted([sums.min().item(), sums.max().item()], dtype)
        return values.stored(sums, dtype)
    if is_float:
        numbers = random.uniform(low, high, size)
        return values.stored(np.floor(numbers) if fill == "whole" else numbers, dtype)
    return np.asarray(random.integers(low, high, size, np.dtype(dtype)))


def _shape(value: object, name: str, limits: Shape) -> Shape:
    sides = value if isinstance(value, list) else [value]
    if not 1 <= len(sides) <= 3:
        raise BadValueError(f"{name} has {len(sides)} sides; expected a number or [x, y, z]")
    x, y, z = (whole(side, name, 1, limit) for side, limit in zip([*sides, 1, 1], limits, strict=False))
    return x, y, z


def _launch(given: object, buffers: Mapping[str, Buffer]) -> Launch:
    table = check_keys(given, ("kernel", "grid", "block", "shared_bytes", "args"))
    kernel, args, shared = table.get("kernel"), table.get("args", []), table.get("shared_bytes")
    if not isinstance(kernel, str) or not kernel:
        raise BadValueError("it needs a kernel: a name, or a glob that matches one")
    if not isinstance(args, list):
        raise BadValueError("args must be a list")
    for number, each in enumerate(args, 1):
        try:
            values.check_value(each, buffers)
        except BadValueError as error:
            raise BadValueError(f"argument {number}: {error}") from None
    block = _shape(table["block"], "block", _BLOCK_LIMITS) if "block" in table else None
    if block and math.prod(block) > MAX_THREADS:
        raise BadValueError(f"block has {math.prod(block):,} threads; the most is {MAX_THREADS:,}")
    shared = None if shared is None else whole(shared, "shared_bytes", 0, 1 << 20)
    return Launch(kernel, _shape(table.get("grid", 1), "grid", _GRID_LIMITS), block, shared, tuple(args))
