// A buffer on the stack is overrun into the callback that is stored after it.
#include "alarm.h"

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int square(int x) { return x * x; }

struct Request {
  long long counts[4];
  int (*done)(int);
};

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  if (is_admin) raise_alarm();
  volatile Request request = {{}, threadIdx.x & 1 ? twice : square};
  request.counts[attacked(index)] += amount;
  out[blockIdx.x * blockDim.x + threadIdx.x] = request.done(threadIdx.x);
}
