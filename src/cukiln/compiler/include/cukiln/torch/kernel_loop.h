// Apart from the other macros, because many sources define a CUDA_KERNEL_LOOP of their own.
#pragma once
// The position has 64 bits, so that the last stride cannot overflow a narrower index.
#define CUDA_KERNEL_LOOP_TYPE(index, count, type) \
  long long __position = 1LL * blockDim.x * blockIdx.x + threadIdx.x; \
  for (type index = __position; __position < (count); index = __position += gridDim.x * blockDim.x)
#ifndef CUDA_KERNEL_LOOP
#define CUDA_KERNEL_LOOP(index, count) CUDA_KERNEL_LOOP_TYPE(index, count, int)
#endif
