__global__ void consume(int* out, const int* data, const int* flag) {
  int seen;
  do {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(flag + threadIdx.x) : "memory");
  } while (seen == 0);
  out[threadIdx.x] = data[threadIdx.x];
}
