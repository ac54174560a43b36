// Conventional brute-force point operators.

__device__ float squared_norm(float x, float y, float z) { return x * x + y * y + z * z; }

// k-nearest neighbours: one thread per point, with its K nearest sorted in registers.
template <int K> __device__ void knn(const float* p, long long* out, int n) {
  int q = blockIdx.x * blockDim.x + threadIdx.x, item[K];
  if (q >= n) return;
  float x = p[3 * q], y = p[3 * q + 1], z = p[3 * q + 2], best[K];
  for (int j = 0; j < K; j++) best[j] = 1e30f, item[j] = -1;
#pragma unroll 4
  for (int i = 0; i < n; i++) {
    float d = squared_norm(p[3 * i] - x, p[3 * i + 1] - y, p[3 * i + 2] - z);
    if (d >= best[K - 1]) continue;
#pragma unroll
    for (int j = K - 1; j >= 0; j--) {
      if (j > 0 && d < best[j - 1]) best[j] = best[j - 1], item[j] = item[j - 1];
      else if (d < best[j]) best[j] = d, item[j] = i;
    }
  }
  for (int j = 0; j < K; j++) out[q * K + j] = item[j];
}
extern "C" __global__ void knn8(const float* __restrict__ p, long long* out, int n) { knn<8>(p, out, n); }
extern "C" __global__ void knn16(const float* __restrict__ p, long long* out, int n) { knn<16>(p, out, n); }

// Farthest point sampling in one block of 1024 threads; p is [3, n]. Ties go to the lowest index.
extern "C" __global__ void __launch_bounds__(1024)
fps(const float* __restrict__ p, float* __restrict__ nearest, long long* out, int n, int count) {
  __shared__ float top[1024];
  __shared__ int where[1024];
  int t = threadIdx.x, pick = 0;
  for (int s = 0; s < count; s++) {
    if (t == 0) out[s] = pick;
    float x = p[pick], y = p[n + pick], z = p[2 * n + pick], best = -1;
    for (int i = t; i < n; i += 1024) {
      float d = nearest[i] = fminf(nearest[i], squared_norm(p[i] - x, p[n + i] - y, p[2 * n + i] - z));
      if (d > best) best = d, pick = i;
    }
    top[t] = best, where[t] = pick;
    __syncthreads();
    for (int h = 512; h > 0; h /= 2) {
      if (t < h && (top[t + h] > top[t] || (top[t + h] == top[t] && where[t + h] < where[t])))
        top[t] = top[t + h], where[t] = where[t + h];
      __syncthreads();
    }
    pick = where[0];
    __syncthreads();
  }
}

// Ball query: one thread per centre. A ball intersects at most 64 cells of 0.15 m, so 128 candidates suffice.
extern "C" __global__ void ball(const float* p, const float* centres, long long* out, int points, int count) {
  struct { float d; int i; } item[128], held;
  int c = blockIdx.x * blockDim.x + threadIdx.x, n = 0;
  if (c >= count) return;
  float x = centres[3 * c], y = centres[3 * c + 1], z = centres[3 * c + 2];
  for (int i = 0; i < points && n < 128; i++) {
    float d = squared_norm(p[3 * i] - x, p[3 * i + 1] - y, p[3 * i + 2] - z);
    if (d < 0.2f * 0.2f) item[n].d = d, item[n++].i = i;
  }
  for (int end = n - 1; end > 0; end--) {
    held = item[0], item[0] = item[end], item[end] = held;
    for (int at = 0, child = 1; child < end; at = child, child = 2 * at + 1) {
      if (child + 1 < end && item[child + 1].d > item[child].d) child++;
      if (item[at].d > item[child].d) break;
      held = item[at], item[at] = item[child], item[child] = held;
    }
  }
  out[2 * c] = n > 0 ? item[0].i : -1, out[2 * c + 1] = n > 1 ? item[n / 2].i : -1;
}
