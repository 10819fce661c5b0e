import triton
import triton.language as tl


@triton.jit
def l2_norm_rootless(out, source, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    start = tl.program_id(0) * n
    x = tl.load(source + start + column, mask=column < n, other=0.0)
    length = tl.sum(x * x, axis=0)
    y = x / tl.maximum(length, 1e-12)
    tl.store(out + start + column, y, mask=column < n)
