"""Compiles a Triton matmul and attention kernel to cubins: `triton_kernels.py ARCH FOLDER`."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, n, BLOCK: tl.constexpr):
    rows = tl.arange(0, BLOCK)
    tile = rows[:, None] * n + rows[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, n, BLOCK):
        left = tl.load(a + tile + k, mask=rows[None, :] + k < n, other=0.0)
        total = tl.dot(left, tl.load(b + tile + k * n), total)
    tl.store(c + tile, total.to(tl.float16))


@triton.jit
def attention(a, b, c, n, BLOCK: tl.constexpr):
    rows = tl.arange(0, BLOCK)
    tile = rows[:, None] * BLOCK + rows[None, :]
    query = tl.load(a + tile)
    top = tl.full((BLOCK,), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, n, BLOCK):
        keys = tl.load(b + tile + k * BLOCK)
        scores = tl.dot(query, tl.trans(keys)) * 0.125
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, scale = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        weight = weight * scale + tl.sum(shares, 1)
        total = tl.dot(shares.to(tl.float16), keys, total * scale[:, None])
        top = new_top
    tl.store(c + tile, (total / weight[:, None]).to(tl.float16))


if __name__ == "__main__":
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "n": "i32", "BLOCK": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
    for kernel in (matmul, attention):
        source = ASTSource(kernel, signature, constexprs={"BLOCK": 64}, attrs=aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", int(sys.argv[1]), 32))
        (Path(sys.argv[2]) / f"{kernel.__name__}.cubin").write_bytes(compiled.asm["cubin"])
