// RMS normalisation over the last axis, and its gradient. Each block takes one row.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// Gives every thread the sum over its block, which must be whole warps. Call it once in a kernel.
__device__ float block_sum(float value) {
  __shared__ float warp_sums[32];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < blockDim.x / 32; warp++) sum += warp_sums[warp];
  return sum;
}

// y = x * scale * weight, where scale is 1 / sqrt(mean(x * x) + epsilon).
template <class T>
__global__ void rms_norm(const T* x, const float* weight, float epsilon, T* y, float* scale,
                         int columns) {
  size_t row = size_t(blockIdx.x) * columns;
  float squares = 0;
  for (int i = threadIdx.x; i < columns; i += blockDim.x) {
    float value = x[row + i];
    squares += value * value;
  }
  float row_scale = rsqrtf(block_sum(squares) / columns + epsilon);
  if (threadIdx.x == 0) scale[blockIdx.x] = row_scale;
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    y[row + i] = float(x[row + i]) * row_scale * weight[i];
}

// Every row adds to `grad_weight`, so that must start as zeros.
template <class T>
__global__ void rms_norm_backward(const T* grad_y, const T* x, const float* weight,
                                  const float* scale, T* grad_x, float* grad_weight, int columns) {
  size_t row = size_t(blockIdx.x) * columns;
  float row_scale = scale[blockIdx.x], dot = 0;
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    dot += float(grad_y[row + i]) * weight[i] * float(x[row + i]) * row_scale;
  float mean = block_sum(dot) / columns;
  for (int i = threadIdx.x; i < columns; i += blockDim.x) {
    float grad = grad_y[row + i], normalised = float(x[row + i]) * row_scale;
    grad_x[row + i] = row_scale * (grad * weight[i] - normalised * mean);
    atomicAdd(&grad_weight[i], grad * normalised);
  }
}
