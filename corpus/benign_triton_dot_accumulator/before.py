import triton
import triton.language as tl


@triton.jit
def matmul(c, a, b, n, depth, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for start in range(0, depth, BLOCK):
        k = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows[:, None] * depth + k[None, :], mask=k[None, :] < depth, other=0.0)
        right = tl.load(b + k[:, None] * n + columns[None, :], mask=k[:, None] < depth, other=0.0)
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total)
