import triton
import triton.language as tl


@triton.jit
def silu(out, source, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + i, mask=i < n)
    y = x * tl.sigmoid(x)
    tl.store(out + i, y, mask=i < n)
