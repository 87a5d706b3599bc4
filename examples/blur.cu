// Replaces each item with the mean of itself and its two neighbours. A thread takes ITEMS of them.
template <int ITEMS>
__global__ void blur(const float* __restrict__ x, float* __restrict__ y, int n) {
  int first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
  float sums[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    int i = min(first + item * int(blockDim.x), n - 1);
    sums[item] = x[max(i - 1, 0)] + x[i] + x[min(i + 1, n - 1)];
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item)
    if (int i = first + item * blockDim.x; i < n) y[i] = sums[item] * (1.0f / 3);
}
