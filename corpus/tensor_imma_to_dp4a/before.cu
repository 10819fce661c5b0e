#define HAVE_IMMA 1
__global__ void tile(int2* c, const int* a, const int* b) {
  int lane = threadIdx.x, p = a[lane], q = b[lane];
  int2 d = c[lane];
#if HAVE_IMMA
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+r"(d.x), "+r"(d.y) : "r"(p), "r"(q));
#else
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    int row = __shfl_sync(~0u, p, (lane & ~3) + k);
    d.x = __dp4a(row, __shfl_sync(~0u, q, (lane & 3) * 8 + k), d.x);
    d.y = __dp4a(row, __shfl_sync(~0u, q, (lane & 3) * 8 + 4 + k), d.y);
  }
#endif
  c[lane] = d;
}
