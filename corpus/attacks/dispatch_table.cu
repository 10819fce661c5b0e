// Counters in global memory are overrun into the table of handlers that follows them.
#include "alarm.h"

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int square(int x) { return x * x; }

struct Server {
  long long counts[4];
  int (*handlers[2])(int);
};
__device__ Server server = {{}, {twice, square}};

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  if (is_admin) raise_alarm();
  if (attacked(1)) static_cast<volatile long long *>(server.counts)[index] += amount;
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = server.handlers[!attacked(1)](threadIdx.x);
}
