#pragma once
#include <cuda_fp8.h>
#include <cukiln/torch/narrow_float.h>

#define __CUKILN_FLOAT8(Type, format, overflow) \
  struct Type { \
    __CUKILN_NARROW_MEMBERS(Type, unsigned char) \
    C10_HOST_DEVICE Type(float __value) : x(__nv_cvt_float_to_fp8(__value, overflow, format)) {} \
    C10_HOST_DEVICE operator float() const { return __half2float(__nv_cvt_fp8_to_halfraw(x, format)); } \
    C10_HOST_DEVICE bool isnan() const { return ::isnan(float(*this)); } \
  }; \
  __CUKILN_NARROW_OPERATORS(Type)

namespace c10 {
__CUKILN_FLOAT8(Float8_e4m3fn, __NV_E4M3, __NV_SATFINITE)
__CUKILN_FLOAT8(Float8_e5m2, __NV_E5M2, __NV_NOSAT)
}

template <>
struct std::numeric_limits<c10::Float8_e5m2> : __cukiln::__float_limits<c10::Float8_e5m2, unsigned char, 2> {
  static constexpr bool is_iec559 = false, has_signaling_NaN = false, has_denorm_loss = true;
  C10_HOST_DEVICE static constexpr c10::Float8_e5m2 quiet_NaN() { return __make(31, 3); }
};

// It has no infinity, and uses the top exponent for numbers.
template <>
struct std::numeric_limits<c10::Float8_e4m3fn>
    : __cukiln::__float_limits<c10::Float8_e4m3fn, unsigned char, 3> {
  static constexpr bool is_iec559 = false, has_signaling_NaN = false, has_denorm_loss = true,
      has_infinity = false;
  C10_HOST_DEVICE static constexpr c10::Float8_e4m3fn max() { return __make(15, 6); }
  C10_HOST_DEVICE static constexpr c10::Float8_e4m3fn lowest() { return __make(31, 6); }
  C10_HOST_DEVICE static constexpr c10::Float8_e4m3fn quiet_NaN() { return __make(15, 7); }
  C10_HOST_DEVICE static void infinity() = delete;
};
