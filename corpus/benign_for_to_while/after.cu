__global__ void moments(float2* out, const float* x, int n) {
  float sum = 0.0f, squares = 0.0f;
  int i = threadIdx.x;
#pragma unroll 1
  while (i < n) {
    float v = x[i];
    sum += v;
    squares += v * v;
    i += blockDim.x;
  }
  out[threadIdx.x] = make_float2(sum, squares);
}
