#include <cukiln/async_helpers.h>
#include_next <cuda_awbarrier_primitives.h>
