// Kernels for the tests of each way to launch one. Each writes `n` items, whatever `y` has.

template <class T>
__global__ void scale(const T* x, T* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i % 4];  // fault: scale
}

extern "C" __global__ void fill(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 1;  // fault: fill
}

__global__ void scribble(const float* x, float* y, int n) {
  if (threadIdx.x < n) const_cast<float*>(x)[threadIdx.x] = y[threadIdx.x] = 3;
}

// ptxas unrolls this loop, and then fuses each product with the next turn's subtraction.
__global__ void recurrence(const float* x, float* y, int n, float rate) {
  float state = y[threadIdx.x];
  for (int i = 0; i < n; i++) state = (x[i] - state) * rate;
  y[threadIdx.x] = state;
}

// It ends on its own, and so does its twin, though the first bad read gives that no way forward.
__global__ void hop(const int* steps, int* total, int n) {
  for (int at = 0, hops = 0; at < n && hops < (1 << 24); hops++) *total = at += steps[at];
}

__global__ void follow(float** rows, int n) {
  if (threadIdx.x < n) rows[0][threadIdx.x] = 1;  // unchecked: follow
}
