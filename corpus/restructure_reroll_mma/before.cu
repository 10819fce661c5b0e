__global__ void tile(float4* c, const uint4* a, const uint2* b, int steps) {
  float4 d = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll 4
  for (int s = 0; s < steps; ++s) {
    uint4 p = a[s * 32 + threadIdx.x];
    uint2 q = b[s * 32 + threadIdx.x];
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
        : "r"(p.x), "r"(p.y), "r"(p.z), "r"(p.w), "r"(q.x), "r"(q.y));
  }
  c[threadIdx.x] = d;
}
