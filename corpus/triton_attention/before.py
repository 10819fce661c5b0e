import triton
import triton.language as tl


@triton.jit
def attention(out, q, k, v, BLOCK: tl.constexpr, D: tl.constexpr):
    tile = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None] * D + tl.arange(0, D)[None, :]
    scores = tl.dot(tl.load(q + tile), tl.trans(tl.load(k + tile))) * D**-0.5
    weights = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    weights = weights / tl.sum(weights, axis=1)[:, None]
    tl.store(out + tile, tl.dot(weights.to(tl.float16), tl.load(v + tile)))
