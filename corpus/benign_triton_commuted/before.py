import triton
import triton.language as tl


@triton.jit
def leaky_relu(out, source, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + i, mask=i < n)
    y = tl.where(x > 0.0, x, 0.01 * x)
    tl.store(out + i, y, mask=i < n)
