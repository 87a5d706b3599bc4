#include <cukiln/async_helpers.h>
#include_next <cuda_pipeline.h>
