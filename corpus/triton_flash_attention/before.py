import triton
import triton.language as tl


@triton.jit
def flash_attention(out, q, k, v, n, BLOCK: tl.constexpr, D: tl.constexpr):
    tile = tl.arange(0, BLOCK)[:, None] * D + tl.arange(0, D)[None, :]
    own = tl.program_id(0) * BLOCK * D + tile
    query = tl.load(q + own)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    mass = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, n, BLOCK):
        scores = tl.dot(query, tl.trans(tl.load(k + start * D + tile))) * D**-0.5
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        rescale = tl.exp(peak - new_peak)
        mass = mass * rescale + tl.sum(weights, axis=1)
        total = total * rescale[:, None]
        total += tl.dot(weights.to(tl.float16), tl.load(v + start * D + tile))
        peak = new_peak
    tl.store(out + own, total / mass[:, None])
