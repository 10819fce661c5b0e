"""The shapes of block that a kernel may have been written for."""

from __future__ import annotations

import math
from collections.abc import Iterator

from cuwarden.emulator.memory import LANES
from cuwarden.ir.ops import Op
from cuwarden.launch.launch_file import MAX_THREADS, Shape
from cuwarden.sanitizer.roles import Roles
from cuwarden.sanitizer.subject import Subject

_PLANES: tuple[tuple[int, int], ...] = (
    (32, 8),
    (16, 16),
    (32, 4),
    (8, 8),
    (32, 32),
    (32, 16),
    (32, 2),
    (16, 8),
    (64, 4),
    (32, 1),
    (16, 4),
    (64, 2),
)
_PLANES += (
    (128, 2),
    (8, 32),
    (8, 16),
    (4, 32),
    (32, 6),
    (16, 2),
    (8, 4),
    (256, 1),
    (128, 1),
    (1, 64),
    (4, 4),
    (16, 32),
)
_ROWS = (256, 128, 64, 512, 1024, 32, 96, 192, 384, 160, 16, 8)
_SOLIDS = (
    (32, 2, 2),
    (8, 8, 4),
    (16, 4, 2),
    (4, 4, 4),
    (32, 4, 2),
    (8, 8, 8),
    (32, 8, 1),
    (16, 16, 1),
    (32, 1, 1),
)


def likely_blocks(subject: Subject, roles: Roles) -> Iterator[Shape]:
    """The likeliest first."""
    wide, tall, deep = roles.thread_axes
    ranked = subject.sites.tiling.ranked if wide else set()
    if not (wide or tall or deep):
        yield 1, 1, 1
        return
    yield from _shapes(subject, wide, tall and 1 not in ranked, deep and 2 not in ranked)
    yield from _shapes(subject, wide, tall, deep) if ranked else ()


def _shapes(subject: Subject, wide: bool, tall: bool, deep: bool) -> Iterator[Shape]:
    tiles = subject.sites.tiling.tiles
    static, shapes = subject.static_end - subject.reserved, list[Shape]()
    if deep:
        shapes += [*_SOLIDS, *((x, y, 1) for x, y in _PLANES[:8])]
    elif tall and wide:
        shapes += [(x, y, 1) for x, y in _PLANES]
    else:
        shapes += [(1, n, 1) if tall else (n, 1, 1) for n in _ROWS]
    if subject.bound:
        usual = (32, 16, 8, 64, 4, 128, 2, subject.bound, 1) if tall else (subject.bound,)
        shapes += [(x, subject.bound // x, 1) for x in usual if not subject.bound % x]
    hinted = [tiles.get(axis) for axis in range(3)]
    # A small tile is more likely the results of a block than its threads, and a large one several for each thread.
    if not (tall or deep) and not LANES <= tiles.get(0, LANES) <= (MAX_THREADS if static else _ROWS[0]):
        hinted[0] = None
    tiling = subject.sites.tiling
    whole = math.prod(tiles.values()) == subject.bound
    if tall and not whole and tiling.row_length and tiling.row_length.bit_count() == 1:
        hinted[0] = tiling.row_length
    # A row of a shared array may be padded, and counted in bytes.
    widths = [
        1 << (each // size).bit_length() >> 1
        for each in (tiling.row_length or 0, *sorted(tiling.row_scales))
        for size in (1, 4, 8)
    ]
    widths = [each for each in (hinted[0] or 0, *widths) if each > 1 and tall]
    totals: tuple[int, ...] = (subject.bound,) if subject.bound else (128, 256, 64, 32, 512)
    shapes += [(x, total // x, 1) for x in widths for total in totals if not total % x]
    shapes += [(x, x, 1) for x in (*widths, *sorted(tiling.row_scales)) if tall and x <= LANES]
    x, y, z = (hint or side for hint, side in zip(hinted, shapes[0], strict=True))
    shapes.append((x, y, z))

    scales, shuffles = tiling.row_scales if subject.bound else (), subject.sites.has(Op.WARP)

    def unlikeliness(shape: Shape) -> tuple[int, ...]:
        threads = math.prod(shape)
        agreeing = sum(hint == side for hint, side in zip(hinted, shape, strict=True))
        if not static:  # any block will do, and a small one is quicker
            return -agreeing, threads not in (64, 128)
        fits = threads <= max(min(static // 4, 256), 64) or threads * 4 == static
        return (
            threads != subject.bound,
            -agreeing,
            shape[0] not in scales,
            shuffles and shape[0] < LANES,
            threads < 64,
            not (fits or static <= 136),
        )

    yield from sorted(shapes, key=unlikeliness)
