__global__ void publish(float* data, unsigned* ready, float v) {
  data[threadIdx.x] = v;
  atomicAdd(ready, 1u);
}
