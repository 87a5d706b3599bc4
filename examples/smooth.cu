// y = a * (the mean of each x and its RADIUS neighbours on either side). Beyond the ends, x is 0.
#if !defined(BLOCK) || !defined(RADIUS)
#error "BLOCK and RADIUS must be defined"
#endif

extern "C" __global__ void __launch_bounds__(BLOCK)
smooth(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
  __shared__ float tile[BLOCK + 2 * RADIUS];
  const int first = blockIdx.x * BLOCK;
  for (int t = threadIdx.x; t < BLOCK + 2 * RADIUS; t += BLOCK) {
    const int i = first + t - RADIUS;
    tile[t] = 0 <= i && i < n ? x[i] : 0.f;
  }
  __syncthreads();

  float sum = 0.f;
  for (int k = 0; k <= 2 * RADIUS; ++k) sum += tile[threadIdx.x + k];
  const int i = first + threadIdx.x;
  if (i < n) y[i] = a * sum / (2 * RADIUS + 1);
}
