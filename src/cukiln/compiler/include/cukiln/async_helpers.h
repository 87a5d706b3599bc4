// Under NVRTC these two declare uint64_t as `unsigned long long`; otherwise they use <stdint.h>.
// They are included by quoted name, so only the headers that lead to them can be intercepted.
#pragma once
#ifdef __CUKILN_AS_NVCC
#include <stdint.h>
#undef __CUDACC_RTC__
#include <cuda_awbarrier_helpers.h>
#include <cuda_pipeline_helpers.h>
#define __CUDACC_RTC__ 1
#endif
