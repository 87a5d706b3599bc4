#pragma once
#include <cuda_fp16.h>
#include <cukiln/torch/narrow_float.h>

namespace c10 {
struct alignas(2) Half {
  __CUKILN_NARROW_MEMBERS(Half, unsigned short)
  C10_HOST_DEVICE Half(const __half& __value) : x(__half_as_ushort(__value)) {}
  C10_HOST_DEVICE Half(float __value) : Half(__float2half(__value)) {}
  C10_HOST_DEVICE operator __half() const { return __ushort_as_half(x); }
  C10_HOST_DEVICE operator float() const { return __half2float(__ushort_as_half(x)); }
};
__CUKILN_NARROW_OPERATORS(Half)

__device__ inline Half __ldg(const Half* __address) { return ::__ldg((const __half*)__address); }

#if __CUDA_ARCH__ >= 700
// A template, so that it yields to an overload that the source defines.
template <class = void> __device__ Half atomicAdd(Half* __address, Half __value) {
  return ::atomicAdd((__half*)__address, __ushort_as_half(__value.x));
}
#endif
}

template <>
struct std::numeric_limits<c10::Half> : __cukiln::__float_limits<c10::Half, unsigned short, 10> {};
