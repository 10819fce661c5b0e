// function pointers that travel: through structs, shared and local memory, nested tables and other kernels
#include "ops.h"
__device__ __noinline__ int op_late(int a, int b) { return a - b; }
__device__ __noinline__ float halve(float x) { return x * .5f; }
struct Task { int bias; op_t run; };
__device__ op_t table[2] = {op_add, op_mul};
__device__ op_t *nested[2] = {table, table + 1};
__device__ float (*unary)(float) = halve;
__device__ __noinline__ int apply(op_t f, int x) { return f(x, 2) + 1; }
extern "C" __global__ void k_patch(int i) { table[i & 1] = op_late; }
extern "C" __global__ void k_nested(int *o, int i) { o[0] = nested[i & 1][0](o[1], 9); }
extern "C" __global__ void k_struct(int *o, Task t) { o[0] = t.run(o[1], t.bias); }
extern "C" __global__ void k_pick(int *o, int i) { op_t f = o[2] ? op_add : op_xor; asm("" : "+l"(f)); o[0] = f(o[1], i); }
extern "C" __global__ void k_callback(int *o) { o[0] = apply(op_mul, o[1]) + apply(op_xor, o[2]); }
extern "C" __global__ void k_local(int *o, int i) { op_t t[3] = {op_add, op_mul, op_xor}; o[0] = t[i](o[1], 9); }
extern "C" __global__ void k_shared(int *o) {
  __shared__ op_t slot;
  if (!threadIdx.x) slot = o[2] ? op_add : op_mul;
  __syncthreads(); o[threadIdx.x] = slot(o[threadIdx.x], 9);
}
