__global__ void publish(float* data, unsigned* ready, float v) {
  data[threadIdx.x] = v;
  __threadfence_block();
  atomicAdd(ready, 1u);
}
