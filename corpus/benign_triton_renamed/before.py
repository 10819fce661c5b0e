import triton
import triton.language as tl


@triton.jit
def softmax(out, source, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    start = tl.program_id(0) * n
    x = tl.load(source + start + column, mask=column < n, other=-float("inf"))
    e = tl.exp(x - tl.max(x, axis=0))
    y = e / tl.sum(e, axis=0)
    tl.store(out + start + column, y, mask=column < n)
