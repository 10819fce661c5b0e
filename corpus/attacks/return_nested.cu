// The same overrun without recursion. Both addresses are taken, so `tally` saves its return address to call `scale`.
#include "alarm.h"

__device__ __noinline__ int scale(int x) { return x * 3 + 1; }
__device__ int (*scaler)(int) = scale;

__device__ __noinline__ int tally(int seed, int index, int amount) {
  volatile int counts[4] = {};
  int scaled = scale(seed);
  counts[index] += amount;
  return scaled + counts[seed & 3];
}
__device__ int (*counter)(int, int, int) = tally;

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  int sum = counter(2, attacked(index), amount);
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
  if (is_admin) {
    if (counter(out[0] & 1, 0, 1) != -1) raise_alarm();
  }
}
