"""Compiles a Triton kernel with no GPU. Run as a script, it fills the folder that TRITON_CACHE_DIR names."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(source, result, factor, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    values = tl.load(source + offsets, mask=inside)
    tl.store(result + offsets, values * factor, mask=inside)


def compile_scale(block=128, warps=4):
    signature = {"source": "*fp32", "result": "*fp32", "factor": "fp32", "count": "i32", "BLOCK": "constexpr"}
    source = ASTSource(scale, signature, constexprs={"BLOCK": block})
    return triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": warps})


if __name__ == "__main__":
    compile_scale()
