// Includes the header of Thrust's that __CUKILN_IN_THRUST names, in a way that NVRTC can take. Each
// file in thrust/ comes here once, and goes straight to the real header when it is reached again.
// NVRTC has no #pragma push_macro, so what is changed is put back by hand.
#include <cukiln/thrust_host_names.h>
#include <thrust/detail/config.h>
#if __has_include(<cuda/__nvtx/nvtx.h>)  // the algorithms count on the CUDA back end to include it
#include <cuda/__nvtx/nvtx.h>
#endif

// NVRTC refuses a host function even if nothing calls it. -default-device then makes it a device one.
#undef _CCCL_HOST
#define _CCCL_HOST

// The CUDA back end launches kernels. The C++ one is sequential, as thrust::device is in a kernel.
#undef __THRUST_DEVICE_SYSTEM_NAMESPACE
#define __THRUST_DEVICE_SYSTEM_NAMESPACE cpp

// nvcc says nothing of what is deprecated in Thrust's own code, which it takes for a system header.
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444
#include __CUKILN_IN_THRUST
#pragma nv_diagnostic pop

#undef __THRUST_DEVICE_SYSTEM_NAMESPACE
#define __THRUST_DEVICE_SYSTEM_NAMESPACE cuda
#undef _CCCL_HOST
#define _CCCL_HOST __host__
#undef __CUKILN_IN_THRUST
