// The kernels that tests tune. host_kernels.cpp compiles them for the CPU too, and learns the value
// of FLAW from the launch bound.
#ifndef FLAW
#define FLAW 0
#endif
#define FLAWED __launch_bounds__(1024 - FLAW)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

enum { NONE, LAST_IS_WRONG, DOES_NOTHING, FAULTS, IS_SLOW, WRITES_PAST_THE_END, ROUNDS,
       DOES_NOT_COMPILE, READS_PAST_THE_END, ACCUMULATES };
#if defined(__CUDACC__) && defined(__CUDA_ARCH__)
static_assert(FLAW != DOES_NOT_COMPILE, "this flaw does not compile");
#endif

__global__ void FLAWED twice(const float* x, float* y, int n) {
  int i = INDEX;
  if (FLAW == FAULTS) __trap();
  if (FLAW == IS_SLOW && !i)  // for about three seconds
    for (long long start = clock64(); clock64() - start < 6000000000;) {}
  if (i >= n + (FLAW == WRITES_PAST_THE_END) || FLAW == DOES_NOTHING) return;
  float error = i != n - 1 ? 0 : FLAW == READS_PAST_THE_END ? x[n] : FLAW == LAST_IS_WRONG;
  y[i] = (FLAW == ROUNDS ? 2.002f : 2) * x[i % n] + error + (FLAW == ACCUMULATES ? y[i] : 0);
}

// It reads its output, even if `beta` is 0, and its input is not const.
__global__ void FLAWED blend(float* x, float* y, float beta, int n) {
  if (int i = INDEX; i < n) y[i] = 2 * x[i] + beta * y[i] + (FLAW == READS_PAST_THE_END ? x[n] : 0);
}

__global__ void append(int* items, int* count, int n) {
  if (INDEX < n) items[atomicAdd(count, 1)] = 7;
}

struct Size { int n; float factor; };
__global__ void fill(float* y, Size size) { if (int i = INDEX; i < size.n) y[i] = size.factor; }

// `scratch` ends up different for each size of block.
__global__ void add(float a, const float* x, float* y, int* scratch, int n) {
  if (int i = INDEX; i < n) y[i] += a * x[i], scratch[i] = threadIdx.x;
}

struct Arrays { int n; const float* x; float* y; int step; };
__global__ void grouped(Arrays p) {
  if (int i = INDEX; i < p.n) p.y[i * p.step] = p.x[i * p.step] + 1;
}

template <class T, int ITEMS>
__global__ void FLAWED stretch(const T* x, T* y, int n) {
  for (int i = INDEX * ITEMS; i < n && i < (INDEX + 1) * ITEMS; ++i)
    y[i] = double(x[i]) * (FLAW == ROUNDS ? 3.003 : 3) + (FLAW == LAST_IS_WRONG && i == n - 1);
}
#ifdef UNUSED
#endif
