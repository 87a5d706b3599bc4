// The kernels of support/functions.py. host_kernels.cpp compiles them for the CPU too.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)

template <class T> struct Wide { using type = float; };
template <> struct Wide<double> { using type = double; };

template <class T>
__global__ void wave(T a, const T* __restrict__ x, const T* w, T* y, int n) {
  EACH y[i] = double(w[i]) * sin(double(a) * double(x[i]));
}

template <class T>
__global__ void wave_slope(T a, const T* grad, const T* x, const T* w, T* dx, int n) {
  EACH dx[i] = double(grad[i]) * double(w[i]) * double(a) * cos(double(a) * double(x[i]));
}

// `squares` and `calls` are scratch, and `total` must start as zero.
template <class T>
__global__ void energy(const T* x, T* squares, int* calls, typename Wide<T>::type* total, int n) {
  EACH {
    squares[i] = double(x[i]) * double(x[i]) * ++calls[i];
    atomicAdd(total, (typename Wide<T>::type)squares[i]);
  }
}

template <class In, class Out>
__global__ void convert(const In* x, Out* y, long long n) { EACH y[i] = double(x[i]); }

__global__ void saxpy(float a, const float* x, float* y, int n) { EACH y[i] += a * (x ? x[i] : 1); }

__global__ void both(const float* x, float* y, float* z, int n) { EACH y[i] = 2 * x[i], z[i] = 3 * x[i]; }

struct Line { float slope; short offset; };
__global__ void line(const float* x, Line by, float* y, int* count, int n) {
  EACH y[i] = by.slope * x[i] + by.offset, count[i] += 1;
}
