// A kernel whose name starts with a rule, in snake case, has that bug. One that starts with `fine` has none.
#include <cassert>
#include <cooperative_groups.h>
#include <cuda/barrier>
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define GLOBAL (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL fine_block_limit(float *out, const float *in) {
  __shared__ float s[128];
  s[T] = in[GLOBAL];
  __syncthreads();
  out[GLOBAL] = s[T ^ 1];
}
KERNEL fine_scatter(float *out, const int *index, const float *in, int n) {
  if (GLOBAL < n) out[index[GLOBAL]] += in[GLOBAL];
}
KERNEL fine_same_value(float *out, const float *in) {
  __shared__ float scale;
  scale = in[0];
  __syncwarp();
  out[GLOBAL] = *(volatile float *)&scale;
}
KERNEL fine_float_atomics(float *out, const float *in) {
  __shared__ float sum;
  if (T == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, in[GLOBAL]);
  __syncthreads();
  if (T == 0) atomicAdd(out, sum);
}
KERNEL fine_early_return(float *out, const float *in, int n) {
  __shared__ float s[1024];
  if (GLOBAL >= n) return;
  s[T] = in[GLOBAL];
  __syncthreads();
  out[GLOBAL] = s[0];
}
KERNEL fine_lock(int *total, const int *in) {
  static __device__ int lock;
  if (T) return;
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  *total += in[blockIdx.x];
  __threadfence();
  atomicExch(&lock, 0);
}
KERNEL fine_producer(int *out, const int *in) {
  __shared__ int passed[32];
  if (T < 32) { asm volatile("bar.sync 1, 64;" ::: "memory"); out[T] = passed[31 - T]; }
  else if (T < 64) { passed[T - 32] = in[T]; asm volatile("bar.arrive 1, 64;" ::: "memory"); }
}
KERNEL fine_tiles(float *out, const float *in) {
  __shared__ float s[1024];
  auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
  s[T] = in[GLOBAL];
  tile.sync();
  out[GLOBAL] = s[T ^ 7];
}
struct View { float *data; int width, pitch; };
KERNEL fine_structs(View out, View in, const float *const *rows, int height) {
  int x = GLOBAL, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < out.width && y < height) out.data[y * out.pitch + x] = in.data[(y - 1) * in.pitch + x] + rows[y][x];
}
KERNEL fine_vector_rows(float *out, const float *in, int cols) {
  for (int c = 4 * T; c < cols; c += 4 * blockDim.x)
    *(float4 *)(out + blockIdx.x * cols + c) = *(const float4 *)(in + blockIdx.x * cols + c);
}
KERNEL fine_empty() {}

__device__ unsigned ticket;
KERNEL data_race_no_fence(float *partial, float *out, const float *in) {
  if (T) return;
  partial[blockIdx.x] = in[blockIdx.x];
  if (atomicInc(&ticket, ~0u) == gridDim.x - 1) *out = partial[0] + partial[gridDim.x - 1];
}
KERNEL data_race_histogram(int *bins, const unsigned char *in, int n) {
  if (GLOBAL < n) bins[in[GLOBAL]]++;
}
KERNEL data_race_shared_histogram(int *out, const int *in, int n) {
  __shared__ int bins[16];
  if (T < 16) bins[T] = 0;
  __syncthreads();
  if (GLOBAL < n) bins[in[GLOBAL] & 15]++;
  __syncthreads();
  if (T < 16) atomicAdd(out + T, bins[T]);
}
KERNEL data_race_in_place(float *a, int n) {
  if (GLOBAL + 1 < n) a[GLOBAL] = a[GLOBAL] + a[GLOBAL + 1];
}
KERNEL data_race_in_place_rows(float *a, int width, int height) {
  int x = GLOBAL, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x > 0 && x < width - 1 && y < height) a[y * width + x] = a[y * width + x - 1] + a[y * width + x + 1];
}
KERNEL data_race_volatile_warp(float *out, const float *in) {
  __shared__ volatile float s[64];
  s[T] = in[GLOBAL];
  __syncthreads();
  if (T < 32) for (int d = 32; d; d /= 2) s[T] += s[T + d];
  if (T == 0) out[blockIdx.x] = s[0];
}
KERNEL data_race_transpose(float *out, const float *in, int n) {
  __shared__ float tile[16][17];
  int x = GLOBAL, y = blockIdx.y * blockDim.y + threadIdx.y;
  tile[threadIdx.y][T] = in[y * n + x];
  out[(blockIdx.x * 16 + threadIdx.y) * n + blockIdx.y * 16 + T] = tile[T][threadIdx.y];
}
KERNEL uninitialised_read_local(float *out, const int *in) {
  volatile float counts[16];
  for (int i = 0; i < 8; i++) counts[i] = 0;
  for (int i = 0; i < 4; i++) counts[in[4 * GLOBAL + i] & 7] += 1;
  out[GLOBAL] = counts[8 + (T & 7)];
}
KERNEL out_of_bounds_local(float *out, const int *in) {
  volatile float own[8];
  for (int i = 0; i < 8; i++) own[i] = in[i];
  out[GLOBAL] = own[T & 15];
}
__constant__ float taps[5] = {1, 4, 6, 4, 1};
KERNEL out_of_bounds_constant(float *out) { out[GLOBAL] = taps[T & 7]; }
KERNEL divergent_barrier_shuffle(float *out, const float *in) {
  float v = in[GLOBAL];
  if (T % 32 >= 16) return;
  out[GLOBAL] = v + __shfl_down_sync(~0u, v, 8);
}
KERNEL divergent_barrier_deadlock(int *out) {
  if (T < 32) asm volatile("bar.sync 1, 64;"); else asm volatile("bar.sync 2, 2048 - 1024;");
  out[T] = 1;
}

KERNEL untested_texture(float *out, cudaTextureObject_t image) { out[T] = tex1Dfetch<float>(image, T); }
KERNEL untested_runaway(float *out) { for (;;) atomicAdd(out, 1); }

__constant__ float weights[3];
KERNEL data_race_behind_unset_constants(float *out, const float *in) {
  __shared__ float s[1026];
  s[T + 1] = in[GLOBAL];
  if (T > 0 && T + 1 < blockDim.x) out[GLOBAL] = weights[0] * s[T] + weights[1] * s[T + 1] + weights[2] * s[T + 2];
}

__constant__ int filled;
KERNEL fine_size_in_a_constant(float *out, const float *in) {
  float own[24];
  for (int i = 0; i < filled; i++) own[i] = in[i];
  out[GLOBAL] = own[23 - T % 2];
}

__device__ unsigned drawn;
KERNEL fine_last_block_resets(float *partial, float *out, const float *in) {
  if (T) return;
  partial[blockIdx.x] = in[blockIdx.x];
  __threadfence();
  if (atomicAdd(&drawn, 1) + 1 == gridDim.x) *out = ((volatile float *)partial)[0], drawn = 0;
}

KERNEL fine_prepared_division(float *out, const float *in, uint3 by, long long pitch) {
  unsigned i = GLOBAL, row = (__umulhi(i, by.x) + i) >> by.y;
  out[i] = in[row * pitch + (i - row * by.z)];
}

KERNEL fine_rank_in_a_row(float *out, const float *in) {
  __shared__ float first;
  unsigned rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + T;
  if (T == 0) first = in[rank];
  __syncthreads();
  out[blockIdx.x * 1024 + rank] = first;
}

KERNEL out_of_bounds_behind_three_tests(float *out, int a, int b, const int *mode) {
  __shared__ float s[32];
  s[T % 32] = 1;
  __syncthreads();
  if (a == 77 && b > 3 * a && b < 240 && *mode == 7) {
    for (int i = 0; i < 8; i++) out[8 * GLOBAL + i] = sqrtf(s[T % 32 + i + 1] + i);
  }
}

KERNEL __launch_bounds__(32) fine_whole_warp_updates_one_word(float *out, const float *in, int n) {
  __shared__ volatile float pivot;
  pivot = in[0];
  __syncwarp();
  for (int i = 1; i < n; i++) {
    pivot = pivot * in[i];
    __syncwarp();
  }
  out[GLOBAL] = pivot;
}

KERNEL data_race_scratch_reused_in_a_loop(float *rows, int n) {
  __shared__ float sums[32];
  for (int row = 0; row < 4 && row < n; row++) {
    float *own = rows + (4 * blockIdx.x + row) * n, sum = 0;
    for (int i = T; i < n; i += 256) sum += own[i];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (T % 32 == 0) sums[T / 32] = sum;
    __syncthreads();
    sum = T % 32 < blockDim.x / 32 ? sums[T % 32] : 0;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    for (int i = T; i < n; i += 256) own[i] -= sum;
  }
}

KERNEL fine_last_pass(float *out, const float *in) {
  float v = in[GLOBAL];
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  if (T == 0) *out = v;
}

KERNEL data_race_total_without_atomic(float *out, const float *in) {
  if (T == 0) *out += in[blockIdx.x];
}

KERNEL data_race_beside_the_faults_of_a_wrong_block(float *out, const float *in) {
  __shared__ volatile float s[1024], first;
  unsigned rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + T;
  if (rank == 0) first = in[0];
  if (threadIdx.z < 4) s[threadIdx.z * 24 + threadIdx.y * 6 + T] = in[rank];
  out[rank] = first;
}

KERNEL data_race_that_only_one_row_shows(float *out, const float *in, int width, int height) {
  __shared__ volatile float own[1024], first;
  int x = GLOBAL, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  if (T + threadIdx.y == 0) first = in[0];
  own[T] = in[y * width + x];
  out[y * width + x] = own[T] + first;
}

KERNEL __launch_bounds__(256) fine_room_for_each_warp(float *out, const float *in, int side) {
  __shared__ float tiles[8][64];
  float *own = tiles[T / 32];
#pragma unroll 4
  for (int i = T % 32; i < side * side; i += 32) own[i] = in[T / 32 * 4096 + i];
  __syncthreads();
  out[GLOBAL] = tiles[7 - T / 32][0];
}

KERNEL __launch_bounds__(256) fine_union_find(unsigned *out, const unsigned char *in) {
  __shared__ volatile unsigned parent[256];
  unsigned rank = threadIdx.y * 16 + T, root = rank;
  parent[rank] = T && in[rank] == in[rank - 1] ? rank - 1 : rank;
  __syncthreads();
  if (threadIdx.y && in[rank] == in[rank - 16]) atomicMin((unsigned *)&parent[rank], rank - 16);
  __syncthreads();
  while (parent[root] != root) root = parent[root];
  parent[rank] = root;
  __syncthreads();
  out[blockIdx.x * 256 + rank] = parent[rank];
}

KERNEL fine_behind_a_trap(float *out, int n) {
  if (n < 77) __trap();
  out[GLOBAL] = n;
}

KERNEL data_race_behind_assertions(float *out, const float *in, int n, int pitch) {
  assert(n >= 77);
  assert(pitch % 64 == 0 && pitch > 0);
  assert(blockDim.x == 512);
  __shared__ float s[1024];
  s[T] = in[GLOBAL];
  out[GLOBAL] = s[T ^ 32] * n;
}

// Slow enough that the search cannot try every shape before it tries whole blocks.
KERNEL fine_whole_blocks_only(float *out, const float *in, int n) {
  extern __shared__ float tile[];
  if (GLOBAL >= n) return;
  tile[T] = in[GLOBAL];
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  for (int k = 0; k < blockDim.x; ++k) sum += rsqrtf(tile[k] * tile[k] + tile[T] * tile[T] + 1) * tile[k];
  out[GLOBAL] = sum;
}

KERNEL fine_clamped_to_the_last_row(float *out, const float *in, int rows) {
  __shared__ float tile[128];
  const int row = min((int)T, rows - (int)blockIdx.x * 128 - 1);
  tile[row] = in[blockIdx.x * 128 + row];
  __syncthreads();
  out[GLOBAL] = tile[row / 2];
}

template <bool Waits> __device__ void through_library_barrier(float *out, const float *in) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> met;
  __shared__ float s[128];
  if (T == 0) init(&met, blockDim.x);
  __syncthreads();
  s[T] = in[GLOBAL];
  auto token = met.arrive();
  if (Waits) met.wait(cuda::std::move(token));
  out[GLOBAL] = s[T ^ 32];
  if (!Waits) met.wait(cuda::std::move(token));
}
KERNEL fine_library_barrier(float *out, const float *in) { through_library_barrier<true>(out, in); }
// Before sm_80 it arrives with an ordinary atomic, which is taken to acquire.
KERNEL data_race_before_library_barrier(float *out, const float *in) {
#if __CUDA_ARCH__ >= 800
  through_library_barrier<false>(out, in);
#else
  out[GLOBAL] = out[GLOBAL ^ 32] + 1;
#endif
}
