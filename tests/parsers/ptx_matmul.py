"""Writes the PTX of a Triton matrix product: `python ptx_matmul.py FOLDER CAPABILITY...`."""

import os
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, n, TILE: tl.constexpr):
    span = tl.arange(0, TILE)
    rows, columns = tl.program_id(0) * TILE + span, tl.program_id(1) * TILE + span
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        left = tl.load(a + rows[:, None] * n + (start + span)[None, :], mask=rows[:, None] < n, other=0.0)
        right = tl.load(b + (start + span)[:, None] * n + columns[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32", "TILE": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    source = ASTSource(matmul, signature, constexprs={"TILE": 64}, attrs=aligned)
    for capability in sys.argv[2:]:
        compiled = triton.compile(source, target=GPUTarget("cuda", int(capability), 32))
        (folder / f"{capability}.ptx").write_text(compiled.asm["ptx"])
