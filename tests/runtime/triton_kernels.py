"""Compiles Triton's usual row kernels into folders like its cache: `triton_kernels.py FOLDER ARCH...`."""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def gelu(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    x = tl.load(source + at, mask=inside).to(tl.float32)
    tl.store(result + at, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)), mask=inside)


@triton.jit
def softmax(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    x = tl.load(source + at, mask=inside, other=-float("inf")).to(tl.float32)
    shares = tl.exp(x - tl.max(x, 0))
    tl.store(result + at, shares / tl.sum(shares, 0), mask=inside)


@triton.jit
def rms_norm(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    x = tl.load(source + at, mask=inside, other=0.0).to(tl.float32)
    tl.store(result + at, x * tl.rsqrt(tl.sum(x * x, 0) / n + 1e-5), mask=inside)


@triton.jit
def layer_norm(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    x = tl.load(source + at, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, x - tl.sum(x, 0) / n, 0.0)
    tl.store(result + at, centred / tl.sqrt(tl.sum(centred * centred, 0) / n + 1e-5), mask=inside)


if __name__ == "__main__":
    for arch in sys.argv[2:]:
        for kernel in (gelu, softmax, rms_norm, layer_norm):
            for kind in ("fp32", "fp16"):
                signature = {"source": f"*{kind}", "result": f"*{kind}", "n": "i32", "BLOCK": "constexpr"}
                # The half-precision kernels may assume alignment, and so use vector accesses.
                aligned = {(index,): [["tt.divisibility", 16]] for index in range(3) if kind == "fp16"}
                source = ASTSource(kernel, signature, constexprs={"BLOCK": 512}, attrs=aligned)
                compiled = triton.compile(source, target=GPUTarget("cuda", int(arch), 32))
                folder = Path(sys.argv[1], f"{kernel.__name__}-{kind}-sm_{arch}")
                folder.mkdir()
                (folder / f"{kernel.__name__}.cubin").write_bytes(compiled.asm["cubin"])
                metadata = json.dumps(compiled.metadata._asdict(), default=str)
                (folder / f"{kernel.__name__}.json").write_text(metadata)
