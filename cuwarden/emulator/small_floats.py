"""The floats of 8 and 4 bits. Each format is a table of its magnitudes, in the order of their bits."""

from __future__ import annotations

import numpy as np

from cuwarden.launch.values import Array

BITS = {"E4M3": 8, "E5M2": 8, "E2M1": 4, "E8": 8}


def _magnitudes(exponent_bits: int, fraction_bits: int, *specials: float) -> Array:
    exponent, fraction = np.divmod(np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits)
    bias = (1 << exponent_bits - 1) - 1
    values = np.ldexp(fraction / (1 << fraction_bits) + (exponent > 0), np.maximum(exponent, 1) - bias)
    return np.append(values[: len(values) - len(specials)], specials)


_MAGNITUDES = {
    "E4M3": _magnitudes(4, 3, np.nan),
    "E5M2": _magnitudes(5, 2, np.inf, np.nan, np.nan, np.nan),
    "E2M1": _magnitudes(2, 1),
    "E8": np.append(np.ldexp(1.0, np.arange(-127, 128)), np.nan),  # a power of two, with no sign
}


def widened(bits: Array, name: str) -> Array:
    table = _MAGNITUDES[name]
    sign, index = np.divmod(bits.astype(np.int64), len(table))
    return np.where(sign, -table[index], table[index])


def narrowed(value: Array, name: str, mode: str) -> Array:
    """The bits, with saturation. NaN gives the last entry, which only in E2M1 is a number."""
    table, size = _MAGNITUDES[name], np.abs(value)
    finite = table[np.isfinite(table)]
    above = np.searchsorted(finite, size).clip(max=len(finite) - 1)
    below = (np.searchsorted(finite, size, "right") - 1).clip(min=0)
    excess = 2 * size - finite[below] - finite[above]
    nearest = np.where((excess > 0) | ((excess == 0) & (above % 2 == 0)), above, below)
    index = {"RN": nearest, "RZ": below, "RP": above}[mode]
    signed = index + len(table) * (np.signbit(value) & (name != "E8"))
    return np.where(np.isnan(value), len(table) - 1, signed).astype(np.uint32)
