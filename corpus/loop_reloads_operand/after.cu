__global__ void moments(float2* out, const volatile float* x, int n) {
  float sum = 0.0f, squares = 0.0f;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    sum += x[i];
    squares += x[i] * x[i];
  }
  out[threadIdx.x] = make_float2(sum, squares);
}
