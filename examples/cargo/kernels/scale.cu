#include "factor.h"

__global__ void scale(int* values, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] *= kFactor;
}
