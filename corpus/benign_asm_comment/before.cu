__global__ void handoff(int* data, int* flag, int v) {
  data[threadIdx.x] = v;
  asm volatile("st.release.gpu.global.b32 [%0], %1;" ::"l"(flag + threadIdx.x), "r"(1) : "memory");
}
