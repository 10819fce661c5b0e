// Each kernel makes correct calls through pointers that reach the call in an unusual way.
// GROUP picks one, so that pointers are bare offsets, or with 0 all but the first, so that they are handles.
#define OP __device__ __noinline__
#define K extern "C" __global__ void
typedef int (*op_t)(int);
OP int inc(int x) { return x + 1; }
OP int dbl(int x) { return x * 2; }
OP int neg(int x) { return -x; }
OP int sqr(int x) { return x * x; }
template <class T> __device__ T hidden(T x) { asm volatile("" : "+l"(*(long *)&x)); return x; }

#if GROUP == 1
// A function that is called by name, and whose address only an unaligned field holds.
struct __attribute__((packed)) Packed { char pad[4]; op_t f; };
__device__ Packed packed = {{1}, neg};
K k_packed(int *o) { o[threadIdx.x] = hidden(&packed)->f(neg(o[threadIdx.x]) + 1); }
#endif

#if GROUP == 0 || GROUP == 2
K k_masked(int *o) {
  long bits = (long)(threadIdx.x & 1 ? inc : sqr) ^ 0x5550;
  o[threadIdx.x] = ((op_t)(hidden(bits) ^ 0x5550))(sqr(inc(o[threadIdx.x])));
}
#endif

#if GROUP == 0 || GROUP == 3
OP op_t choose(int i) { return i & 1 ? dbl : i & 2 ? neg : inc; }
OP void swap(op_t *a, op_t *b) { op_t t = *a; *a = *b; *b = t; }
K k_swapped(int *o) {
  op_t a = choose(threadIdx.x), b = sqr;
  if (threadIdx.x & 4) swap(&a, &b);
  o[threadIdx.x] = a(b(dbl(o[threadIdx.x])));
}
#endif

#if GROUP == 0 || GROUP == 4
K k_shuffled(int *o) {
  op_t f = threadIdx.x & 1 ? inc : dbl;
  if (threadIdx.x == 3) f = neg;
  f = (op_t)__shfl_xor_sync(~0u, (long)f, 1);
  o[threadIdx.x] = f(neg(o[threadIdx.x]));
}
#endif

#if GROUP == 0 || GROUP == 5
struct Base { __device__ virtual int f(int x) { return x + 3; } __device__ virtual int g(int x) { return x - 3; } };
struct Side { __device__ virtual int h(int x) { return x * 5; } };
struct Both : Base, Side {
  __device__ int g(int x) override { return x ^ 9; }
  __device__ int h(int x) override { return x * 7; }
  OP int plain(int x) { return x + 11; }
};
K k_members(int *o) {
  Both both; Base base;
  int (Both::*m)(int) = threadIdx.x & 1 ? &Both::plain : threadIdx.x & 2 ? &Both::g : &Both::h;
  Base *p = hidden(threadIdx.x & 4 ? &base : (Base *)&both);
  o[threadIdx.x] = (hidden(&both)->*m)(p->g(p->f(hidden((Side *)&both)->h(o[threadIdx.x]))));
}
#endif

#if GROUP == 0 || GROUP == 6
struct Many { long a[14]; op_t f; };
OP int on_stack(long a, long b, long c, long d, long e, long g, long h, long i, long j, long k, op_t f, Many m) {
  return f(m.f(a + b + c + d + e + g + h + i + j + k + m.a[a & 7]));
}
K k_stacked(int *o) {
  long x = o[threadIdx.x];
  o[threadIdx.x] = on_stack(x, 1, 2, 3, 4, 5, 6, 7, 8, 9, inc, {{x}, dbl}) + on_stack(x, x, 2, 3, 4, 5, 6, 7, 8, x, sqr, {{1}, neg});
}
#endif

#if GROUP == 0 || GROUP == 7
struct State { State (*next)(int &); };
OP State idle(int &x);
OP State busy(int &x) { x += 5; return {x & 2 ? idle : nullptr}; }
OP State idle(int &x) { x = x * 3 + 1; return {x & 4 ? busy : nullptr}; }
OP int odd(int n);
OP int even(int n) { return n ? hidden(&odd)(n - 1) + 1 : 1; }
OP int odd(int n) { return n ? even(n - 1) * 2 : 0; }
K k_machine(int *o) {
  State s = {idle};
  for (int i = 0; s.next && i < 6; i++) s = s.next(o[threadIdx.x]);
  o[threadIdx.x] += even(threadIdx.x & 7);
}
#endif

#if GROUP == 0 || GROUP == 8
typedef long (*wide_t)(long, long);
OP long sum(long a, long b) { return a + b; }
__device__ void *slots[2] = {(void *)inc, (void *)dbl};
__device__ long (*spare)(long, long) = sum;
K k_untyped(int *o) {
  slots[1] = (void *)spare;
  __syncthreads();
  o[threadIdx.x] = ((op_t)slots[o[32] & 1])(((wide_t)slots[~o[32] & 1])(o[threadIdx.x], 4));
}
#endif

#if GROUP == 0 || GROUP == 9
K k_rotated(int *o) {
  op_t ring[4] = {inc, dbl, neg, inc};
  ring[o[32] + 1 & 3] = sqr;
  int x = o[threadIdx.x];
  op_t last = dbl;
#pragma unroll 1
  for (int i = 0; i < 5; i++) { x = last(x); last = ring[i + threadIdx.x & 3]; }
  o[threadIdx.x] = x + dbl(x) + sqr(x);
}
#endif
