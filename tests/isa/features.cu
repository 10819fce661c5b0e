// Kernels that reach the instructions which the vendor libraries seldom use.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define A __CUDA_ARCH__
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HOPPER 1
#endif
#if defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM103_ALL) || defined(__CUDA_ARCH_FEAT_SM110_ALL)
#define TENSOR_MEMORY 1
#endif
typedef unsigned u32;
typedef unsigned long long u64;

__device__ void fetch(cudaTextureObject_t t, float4 *v, float *o) {
  float4 p = v[T];
  int i = p.x;
  o[0] = tex1Dfetch<float>(t, i) + tex1D<float>(t, p.x) + tex2D<float>(t, p.x, p.y) + tex3D<float>(t, p.x, p.y, p.z);
  o[1] = tex2DLod<float2>(t, p.x, p.y, p.w).y + tex2DLayered<float>(t, p.x, p.y, i) + tex1DLayered<float>(t, p.y, i);
  o[2] = texCubemap<float>(t, p.x, p.y, p.z) + texCubemapLayeredLod<float>(t, p.x, p.y, p.z, i, p.w);
  v[1] = tex2D<float4>(t, p.z, p.w);
  v[2] = tex2Dgather<float4>(t, p.z, p.w, 2);
  v[3] = tex2DGrad<float4>(t, p.z, p.w, make_float2(p.x, p.y), make_float2(p.y, p.w));
  v[4] = tex3DLod<float4>(t, p.z, p.w, p.x, p.y);
  v[5] = tex1Dfetch<float4>(t, i + 1);
  u32 width;
  asm("txq.width.b32 %0, [%1];" : "=r"(width) : "l"(t));
  o[3] = width;
}
KERNEL textures(cudaTextureObject_t t, float4 *v, float *o) { fetch(t, v, o); }
KERNEL textures_by_thread(cudaTextureObject_t *t, float4 *v, float *o) { fetch(t[T], v, o); }

KERNEL surfaces(cudaSurfaceObject_t s, int x, int y) {
  surf2Dwrite(surf1Dread<float4>(s, x + T), s, x, y);
  surf3Dwrite(surf2DLayeredread<int2>(s, x, y, T), s, x, y, T);
  surf1Dwrite(surf3Dread<char>(s, x, y, T), s, y);
  asm volatile("sured.b.add.1d.u32.trap [%0, {%1}], %2;" ::"l"(s), "r"(x), "r"(y));
}

KERNEL atomics(u64 *l, int *i, double *d, float *f, __half2 *h, int **generic) {
  __shared__ u64 sl[32];
  __shared__ int si[32];
  i[9] = atomicAdd(i + T, 3) + atomicCAS(i + 1, T, 4) + atomicMax(si + T, i[2]) + atomicCAS(si + i[3], 1, T);
  l[9] = atomicAdd(l + T, l[1]) + atomicCAS(l, l[2], l[3]) + atomicExch(sl + T, l[4]) + atomicCAS(sl, l[5], l[6]);
  d[9] = atomicAdd(d + T, d[1]);
  atomicAdd(d + 2 * T, 1.0), atomicAdd(f + T, 2.f), atomicAdd(h + T, h[1]), atomicMin(l + T, l[7]);
  atomicAdd(si + i[4], 1), atomicOr(generic[T], 1);
  i[10] = atomicAdd(generic[1], T) + *generic[2] + *(volatile int *)i + __isShared(generic[3]);
  __threadfence();
#if A >= 900
  ((float4 *)f)[3] = atomicAdd((float4 *)f + T, ((float4 *)f)[1]);
  atomicAdd((float2 *)f + T, ((float2 *)f)[1]);
#endif
}

KERNEL warps(u32 *x, u64 *l) {
  u32 v = x[T], mask = x[0];
  int same;
  v += __shfl_xor_sync(mask, v, 1) + __ballot_sync(~0u, v > 3) + __any_sync(mask, v) + __activemask();
  v += __match_any_sync(~0u, l[T]) + __match_all_sync(~0u, v, &same) + same;
  v += __syncthreads_count(v) + __syncthreads_or(v > 9) + clock() + clock64();
#if A >= 800
  v += __reduce_add_sync(~0u, v) + __reduce_max_sync(~0u, v);
#endif
  __nanosleep(v);
  x[T] = v;
}

KERNEL arithmetic(long long *l, int *i, double *d, float *f, __half2 *h, __nv_bfloat162 *b, long long n) {
  l[T] = min(l[1], l[2]) + l[3] * l[4] + (l[5] >> i[0]) + (long long)d[0] + (u64)f[0] + (l[6] < n ? n * n : l[7]);
  i[T] = __dp4a(i[1], i[2], i[3]) + __vabsdiffu4(i[4], i[5]) + __sad(i[6], i[7], 1) + __brev(i[8]) + __clz(i[9]) +
         __mulhi(i[10], i[11]) + __vimax3_s32(i[12], i[13], i[14]) + __viaddmax_s16x2(i[15], i[16], i[17]);
  d[T] = l[8] + floor(d[1]) + f[1] + fmax(d[2], d[3]) + __half2float(__double2half(d[4]));
  f[T] = d[5] + (float)l[9] + f[2] / f[3] + (float)__nv_fp8_e4m3(f[4]) + (float)(n + 1) * 3;
  h[T] = __hmax2(__hfma2(h[1], h[2], h[3]), __hgt2(h[4], __floats2half2_rn(f[5], f[6])));
  b[T] = __hmul2(b[1], __floats2bfloat162_rn(f[7], f[8]));
#if A >= 1000
  ((float2 *)f)[T + 9] = __ffma2_rn(((float2 *)f)[7], make_float2(f[1], f[1]), __fmul2_rn(((float2 *)f)[8], {2, 2}));
  u64 p, q, r, s;
  asm volatile("ld.global.v4.u64 {%0,%1,%2,%3}, [%4];" : "=l"(p), "=l"(q), "=l"(r), "=l"(s) : "l"(l + 4 * T));
  asm volatile("st.global.v4.u64 [%4], {%0,%1,%2,%3};" ::"l"(p), "l"(q + 1), "l"(r), "l"(s), "l"(l + 8 * T));
#endif
}

#define OUT4 "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
#define IN8 "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(b.z), "r"(b.w)
#define MMA(text) asm volatile(text ";" : OUT4 : IN8)
#define C2 " {%0,%1}"
#define C4 " {%0,%1,%2,%3}"
KERNEL matrices(uint4 *v, double *d) {
  __shared__ uint4 tile[64];
  uint4 a = v[T], b = v[T + 32], c = v[T + 64];
  tile[T] = a;
  u32 at = __cvta_generic_to_shared(tile + T);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16" C4 ", [%4];" : OUT4 : "r"(at));
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(c.x));
  MMA("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32" C4 ", {%4,%5}, {%8}," C4);
  MMA("mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16" C4 ", {%4,%5}, {%8,%9}," C4);
  MMA("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32" C2 ", {%4}, {%8}," C2);
  MMA("mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32" C2 ", {%4}, {%8}," C2);
  MMA("mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc" C2 ", {%4}, {%8}," C2);
#if A >= 800
  MMA("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16" C2 ", {%4,%5,%6,%7}, {%8,%9}," C2);
  MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" C4 ", {%4,%5,%6,%7}, {%8,%9}," C4);
  MMA("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32" C4 ", {%4,%5}, {%8}," C4);
  MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32" C4 ", {%4,%5,%6,%7}, {%8,%9}," C4);
  MMA("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32" C4 ", {%4,%5,%6,%7}, {%8,%9}," C4);
  MMA("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32" C4
      ", {%4,%5,%6,%7}, {%8,%9,%10,%11}," C4 ", %4, 0");
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+d"(d[0]), "+d"(d[1]) : "d"(d[2]), "d"(d[3]));
#endif
#if A >= 890
  MMA("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32" C4 ", {%4,%5,%6,%7}, {%8,%9}," C4);
#endif
#if A >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%4]," C2 ";" : OUT4 : "r"(at));
#endif
#ifdef __CUDA_ARCH_FEAT_SM120_ALL
  MMA("mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0" C4
      ", {%4,%5,%6,%7}, {%8,%9}," C4 ", %10, {0,0}, %11, {0,0}");
  asm volatile("ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8" C4 ", [%4];" : OUT4 : "r"(at));
#endif
  v[T] = c;
}

#if A >= 800
KERNEL copies(uint4 *v, int n) {
  __shared__ uint4 tile[64];
  __shared__ u64 barrier;
  u32 at = __cvta_generic_to_shared(tile + T), bar = __cvta_generic_to_shared(&barrier);
  u64 state;
  asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(bar));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at), "l"(v + T), "r"(n));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(bar + 64), "l"(v + 2 * T));
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0]; cp.async.commit_group; cp.async.wait_group 0;" ::"r"(bar));
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(bar));
  asm volatile("{.reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
               : "=r"(n) : "r"(bar), "l"(state));
  asm volatile("prefetch.global.L2 [%0];" ::"l"(v + n));
  v[T] = tile[n];
}
#endif

#if A >= 900
KERNEL __cluster_dims__(2) clusters(void *map, u32 *g, int x, int y, u64 policy) {
  __shared__ __align__(128) u32 tile[256];
  u32 at = __cvta_generic_to_shared(tile), bar = at + 512, remote;
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256; fence.proxy.async;" ::"r"(bar));
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%2,%3}], [%4], %5;" ::"r"(at), "l"(map), "r"(x), "r"(y), "r"(bar), "l"(policy));
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2,%3,%2}], [%0];"
               ::"r"(at), "l"(map), "r"(x), "r"(y));
  asm volatile("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%1, {%2}], [%0];"
               ::"r"(at), "l"(map), "r"(x));
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 64, [%2];"
               ::"r"(at), "l"(g), "r"(bar));
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], 64;" ::"r"(at), "l"(g));
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; prefetch.tensormap [%0];" ::"l"(map));
  asm volatile("{.reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W;}" ::"r"(bar));
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(at), "r"(T));
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%0+8];" ::"r"(remote), "r"(x));
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait; griddepcontrol.wait; griddepcontrol.launch_dependents;");
  asm volatile("{.reg .pred p; elect.sync %0|p, 0xffffffff;}" : "=r"(x));
  g[T] = tile[x];
}
#endif

#ifdef HOPPER
KERNEL __launch_bounds__(128, 1) warpgroups(uint4 *v, u64 first, u64 second) {
  uint4 a = v[T], c = v[T + 128];
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232; wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16" C4 ", %4, %5, 1, 1, 1, 0, 0;"
               : OUT4 : "l"(first), "l"(second));
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32" C4 ", {%4,%5,%6,%7}, %8, 1, 1, 1;"
               : OUT4 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(second));
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : OUT4);
  v[T] = c;
}
#endif

#ifdef TENSOR_MEMORY
KERNEL tensor_memory(uint4 *v, u64 first, u64 second, u32 shape) {
  __shared__ u32 slot[4];
  u32 at = __cvta_generic_to_shared(slot);
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" ::"r"(at) : "memory");
  u32 memory = slot[0];
  uint4 c = v[T];
  asm volatile("tcgen05.st.sync.aligned.32x32b.x4.b32 [%4]," C4 "; tcgen05.wait::st.sync.aligned;" : OUT4 : "r"(memory));
  asm volatile("tcgen05.cp.cta_group::1.128x256b [%0], %1;" ::"r"(memory), "l"(first));
  asm volatile("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, 1;" ::"r"(memory), "l"(first), "l"(second), "r"(shape));
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%0];" ::"r"(at + 8));
  asm volatile("tcgen05.ld.sync.aligned.16x256b.x1.b32" C4 ", [%4]; tcgen05.wait::ld.sync.aligned;" : OUT4 : "r"(memory));
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(memory));
  v[T] = c;
}
#endif

#if __CUDA_ARCH__ >= 900
#define MULTIMEM "multimem.ld_reduce.relaxed.sys.global."
KERNEL multimem(uint4 *v, u64 *from) {
  uint4 c;
  u64 wide;
  asm volatile(MULTIMEM "add.u32 %0, [%1];" : "=r"(c.x) : "l"(from));
  asm volatile(MULTIMEM "min.s64 %0, [%1];" : "=l"(wide) : "l"(from + T));
  asm volatile(MULTIMEM "max.v2.bf16x2 {%0, %1}, [%2];" : "=r"(c.y), "=r"(c.z) : "l"(from));
  c.w = wide >> 7;
  v[T] = c;
  asm volatile(MULTIMEM "add.acc::f32.v4.f16x2" C4 ", [%4];" : OUT4 : "l"(from));
  v[T + 32] = c;
#ifdef TENSOR_MEMORY
  asm volatile(MULTIMEM "add.v4.e4m3x4" C4 ", [%4];" : OUT4 : "l"(from));
  asm volatile(MULTIMEM "add.v2.e5m2x4 {%0, %1}, [%2];" : "=r"(c.y), "=r"(c.z) : "l"(from + c.y + c.z));
  v[T + 64] = c;
  __shared__ uint4 slots[8];
  u32 at = __cvta_generic_to_shared(slots);
  asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];"
               ::"r"(at), "r"(at + 16));
  asm volatile("st.bulk.weak.shared::cta [%0], 64, 0;" ::"r"(at + 32));
#endif
}
#endif
