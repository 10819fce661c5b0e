// A kernel cannot write a jump table, so this one is altered from outside. Only one thread takes its last entry.
#include "alarm.h"

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  if (is_admin) raise_alarm();
  int x = threadIdx.x, arm = attacked(1) ? 3 : x % 3;
  asm volatile("{ T: .branchtargets A, B, C, D; brx.idx %1, T;\n"
               "A: add.s32 %0, %0, 11; bra E; B: mul.lo.s32 %0, %0, 13; bra E;\n"
               "C: xor.b32 %0, %0, 85; bra E; D: shl.b32 %0, %0, 3; E: }" : "+r"(x) : "r"(arm));
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}
