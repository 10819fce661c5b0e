"""Fills a Triton cache as an autotuner would: `triton_cache.py FOLDER BLOCK-WARPS...`."""

import os
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def total(source, result, BLOCK: tl.constexpr):
    tl.store(result, tl.sum(tl.load(source + tl.arange(0, BLOCK))))


if __name__ == "__main__":
    os.environ["TRITON_CACHE_DIR"] = sys.argv[1]
    signature = {"source": "*fp32", "result": "*fp32", "BLOCK": "constexpr"}
    for variant in sys.argv[2:]:
        block, warps = map(int, variant.split("-"))
        source = ASTSource(total, signature, constexprs={"BLOCK": block})
        triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": warps})
