// One block for each sample, and one thread for each channel. `hidden` is at most `channels`.
__global__ void gate_planes(float* out, const float* x, const float* w, int samples, int channels, int hidden) {
  __shared__ float pooled[1024];
  const int c = threadIdx.x;
  float plane[36], sum = 0;
#pragma unroll
  for (int t = 0; t < 36; ++t) sum += plane[t] = x[(t * samples * 4 + blockIdx.x) * channels + c];
  pooled[c] = sum;
  __syncthreads();
  if (c < hidden) {
    float unit = 0;
    for (int k = 0; k < channels; ++k) unit += pooled[k] * w[k * hidden + c];
    pooled[c] = unit;
  }
  __syncthreads();
  float gate = 0;
  for (int k = 0; k < hidden; ++k) gate += pooled[k] * w[k * channels + c];
#pragma unroll
  for (int t = 0; t < 36; ++t) out[(blockIdx.x * channels + c) * 36 + t] = plane[t] * gate;
}
