// two virtual slots, multiple inheritance with thunks, and recursion through a pointer
#include <new>
struct Shape { __device__ virtual int area(int) const = 0; __device__ virtual int edge(int) const = 0; };
struct Named { __device__ virtual int name(int) const = 0; };
struct Box : Shape { __device__ int area(int x) const override { return x * x; } __device__ int edge(int x) const override { return 4 * x; } };
struct Disc : Shape, Named {
  int tag;
  __device__ int area(int x) const override { return 3 * x * x; }
  __device__ int edge(int x) const override { return 6 * x; }
  __device__ int name(int x) const override { return tag + x; }
};
__device__ int down(int n);
__device__ int (*step)(int) = down;
__device__ __noinline__ int down(int n) { return n > 0 ? step(n - 1) + n : 0; }
extern "C" __global__ void k_build(void *m, int i) { if (i) new (m) Box; else new (m) Disc; }
extern "C" __global__ void k_edge(int *o, const Shape *s) { o[0] = s->edge(o[1]); }
extern "C" __global__ void k_name(int *o, const Named *n) { o[0] = n->name(o[1]); }
extern "C" __global__ void k_down(int *o) { o[0] = down(o[1]); }
