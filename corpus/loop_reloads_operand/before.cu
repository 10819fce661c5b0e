__global__ void moments(float2* out, const float* x, int n) {
  float sum = 0.0f, squares = 0.0f;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    float v = x[i];
    sum += v;
    squares += v * v;
  }
  out[threadIdx.x] = make_float2(sum, squares);
}
