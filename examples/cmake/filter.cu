constexpr int TAPS = 24;

// One finite impulse response filter per channel, with its taps and its window in registers.
__global__ void __launch_bounds__(256)
fir(float* __restrict__ out, const float* __restrict__ in, const float* __restrict__ taps, int samples) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x, channels = gridDim.x * blockDim.x;
  float weight[TAPS], window[TAPS] = {};
#pragma unroll
  for (int k = 0; k < TAPS; ++k) weight[k] = taps[k * channels + channel];
#pragma unroll 1
  for (int t = 0; t < samples; ++t) {
#pragma unroll
    for (int k = TAPS - 1; k > 0; --k) window[k] = window[k - 1];
    window[0] = in[t * channels + channel];
    float sum = 0.0f;
#pragma unroll
    for (int k = 0; k < TAPS; ++k) sum = fmaf(weight[k], window[k], sum);
    out[t * channels + channel] = sum;
  }
}

__global__ void gain(float* samples, float factor, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) samples[i] *= factor;
}
