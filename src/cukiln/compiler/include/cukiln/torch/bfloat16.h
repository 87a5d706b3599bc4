#pragma once
#include <cuda_bf16.h>
#include <cukiln/torch/narrow_float.h>

namespace c10 {
struct alignas(2) BFloat16 {
  __CUKILN_NARROW_MEMBERS(BFloat16, unsigned short)
  C10_HOST_DEVICE BFloat16(const __nv_bfloat16& __value) : x(__bfloat16_as_ushort(__value)) {}
  C10_HOST_DEVICE BFloat16(float __value) : BFloat16(__float2bfloat16(__value)) {}
  C10_HOST_DEVICE explicit operator __nv_bfloat16() const { return __ushort_as_bfloat16(x); }
  C10_HOST_DEVICE operator float() const { return __bfloat162float(__ushort_as_bfloat16(x)); }
};
__CUKILN_NARROW_OPERATORS(BFloat16)

__device__ inline BFloat16 __ldg(const BFloat16* __address) {
  return BFloat16(::__ldg(&__address->x), BFloat16::from_bits());
}

// A template, so that it yields to an overload that the source defines.
template <class = void> __device__ BFloat16 atomicAdd(BFloat16* __address, BFloat16 __value) {
  return ::atomicAdd((__nv_bfloat16*)__address, __ushort_as_bfloat16(__value.x));
}
}

template <>
struct std::numeric_limits<c10::BFloat16> : __cukiln::__float_limits<c10::BFloat16, unsigned short, 7> {
  static constexpr bool is_iec559 = false;
  C10_HOST_DEVICE static constexpr c10::BFloat16 signaling_NaN() { return infinity(); }  // as PyTorch's
};
