// c = a * b for square matrices whose size is a multiple of every tile. A block computes one tile of
// c, of which each thread holds ROWS by COLUMNS items. It reads a and b in slices of DEPTH.
constexpr int THREADS = block_size_x * block_size_y;
constexpr int TILE_ROWS = block_size_y * ROWS, TILE_COLUMNS = block_size_x * COLUMNS;

extern "C" __global__ void gemm(const float* __restrict__ a, const float* __restrict__ b, float* c,
                                int n) {
  __shared__ float a_slice[DEPTH][TILE_ROWS + 4], b_slice[DEPTH][TILE_COLUMNS];
  int thread = threadIdx.y * block_size_x + threadIdx.x;
  a += blockIdx.y * TILE_ROWS * n;
  b += blockIdx.x * TILE_COLUMNS;
  c += (blockIdx.y * TILE_ROWS + threadIdx.y * ROWS) * n + blockIdx.x * TILE_COLUMNS + threadIdx.x;
  float sums[ROWS][COLUMNS] = {};
  for (int start = 0; start < n; start += DEPTH) {
#pragma unroll
    for (int first = 0, i = thread; first < TILE_ROWS * DEPTH; first += THREADS, i += THREADS)
      if (i < TILE_ROWS * DEPTH)
        a_slice[i % DEPTH][i / DEPTH] = a[i / DEPTH * n + start + i % DEPTH];
#pragma unroll
    for (int first = 0, i = thread; first < DEPTH * TILE_COLUMNS; first += THREADS, i += THREADS)
      if (i < DEPTH * TILE_COLUMNS)
        b_slice[i / TILE_COLUMNS][i % TILE_COLUMNS] = b[(start + i / TILE_COLUMNS) * n + i % TILE_COLUMNS];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
          sums[row][column] +=
              a_slice[k][threadIdx.y * ROWS + row] * b_slice[k][column * block_size_x + threadIdx.x];
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column)
      c[row * n + column * block_size_x] = sums[row][column];
}
