// Takes the place of those of PyTorch's headers that include the driver's, for CUDA_VERSION.
#define __cukiln_left_out_torch
#include <cuda.h>
