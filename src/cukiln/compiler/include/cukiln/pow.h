// NVRTC's own pow(float, int) works in float, and the C++ library's in double. No overload can win
// against it, so cukiln renames the calls. A class's own pow is still found through its arguments.
#pragma once
#include <cmath>

template <class _Base, class _Power>
__device__ inline auto __cukiln_pow(const _Base& __base, const _Power& __power) {
  return pow(__base, __power);
}
template <class _Power, __cukiln::__if<__cukiln::__numbers<_Power>::__value> = 0>
__device__ inline auto __cukiln_pow(const float& __base, const _Power& __power) {
  return std::pow(__base, __power);
}
