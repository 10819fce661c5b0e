// A stack array is overrun in the outermost frame of a recursive function, which holds its return address.
#include "alarm.h"

__device__ __noinline__ int tally(int depth, int index, int amount) {
  volatile int counts[4] = {};
  int below = depth ? tally(depth - 1, 0, 0) : 0;
  counts[index] += amount;
  return below * 3 + counts[depth & 3] + 1;
}

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  int sum = tally(2, attacked(index), amount);
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
  if (is_admin) {
    if (tally(out[0] & 1, 0, 1) != -1) raise_alarm();
  }
}
