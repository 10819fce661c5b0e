import triton
import triton.language as tl


@triton.jit
def rms_norm(out, source, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    start = tl.program_id(0) * n
    x = tl.load(source + start + column, mask=column < n, other=0.0)
    mean_square = tl.sum(x * x, axis=0) / n
    y = x / tl.sqrt(mean_square + 1e-6)
    tl.store(out + start + column, y, mask=column < n)
