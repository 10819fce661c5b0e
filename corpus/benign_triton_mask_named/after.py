import triton
import triton.language as tl


@triton.jit
def silu(out, source, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    x = tl.load(source + i, mask=inside)
    y = x * tl.sigmoid(x)
    tl.store(out + i, y, mask=inside)
