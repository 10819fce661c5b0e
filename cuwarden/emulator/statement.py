"""Executes one statement on given registers, so that other models of an opcode can be held against this one."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cuwarden.emulator import semantics
from cuwarden.emulator.lanes import as_bits
from cuwarden.emulator.memory import LANES, PARAMETERS, GlobalMemory, Region, Space
from cuwarden.emulator.threads import FIRST_UNIFORM, FIRST_UNIFORM_PREDICATE, Grid, Threads
from cuwarden.launch.values import Array


def execute(text: str, given: Mapping[str, Array], bank: bytes = b"", word: int = 0) -> dict[str, Array]:
    """Returns the registers that it writes. Raises `UnknownFormError` for a form that is not modelled.

    `given` has an array for each of `R4`, `UR4`, `P0`, `UP0` and so on, all of one length that is a multiple of 32.
    Each 32 lanes are a warp, within which uniform registers must be equal. `bank` is constant bank 0.
    """
    count = len(next(iter(given.values()))) if given else LANES
    parameters = Region(PARAMETERS, Space.CONSTANT, 0, len(bank))
    parameters.write(bank)
    threads = Threads(Grid(GlobalMemory(), {0: parameters}, frozenset(), 0, (count, 1, 1)), [(0, 0, 0)], 0)
    files = {"R": (threads.registers, FIRST_UNIFORM), "P": (threads.predicates, FIRST_UNIFORM_PREDICATE)}
    for name, values in given.items():
        plain = name.removeprefix("U")
        rows, first_uniform = files[plain[0]]
        rows[int(plain[1:]) + first_uniform * (plain != name)] = np.array(
            values, bool if plain[0] == "P" else np.uint32
        )
    operation = semantics.operation(text, word, 0, 0)
    if operation.guard:
        threads.mask = operation.guard(threads)
        threads.lanes = as_bits(threads.mask)
    if threads.lanes:
        with np.errstate(all="ignore"):
            operation.action(threads)
    written = {}
    for use in operation.writes:
        rows, first_uniform = files[use.file]
        for row in range(use.first, use.first + use.words):
            written[f"{'U' if row >= first_uniform else ''}{use.file}{row % first_uniform}"] = rows[row]
    return written
