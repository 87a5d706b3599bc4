// What PyTorch's 16-bit and 8-bit floating-point types have in common.
#pragma once
#include <cukiln/numeric_limits.h>
#include <cukiln/torch/macros.h>
#include <cukiln/traits.h>

#define __CUKILN_NARROW_MEMBERS(Type, Bits) \
  Bits x; \
  struct from_bits_t {}; \
  C10_HOST_DEVICE static constexpr from_bits_t from_bits() { return {}; } \
  Type() = default; \
  C10_HOST_DEVICE constexpr Type(Bits __bits, from_bits_t) : x(__bits) {}

#define __CUKILN_NARROW_MIXED(Type, op, Other, Result) \
  C10_HOST_DEVICE inline Result operator op(Type __a, Other __b) { return Result(__a) op Result(__b); } \
  C10_HOST_DEVICE inline Result operator op(Other __a, Type __b) { return Result(__a) op Result(__b); }

// The work is done in float and rounded once. An integer is first rounded to the narrow type.
#define __CUKILN_NARROW_ARITHMETIC(Type, op) \
  C10_HOST_DEVICE inline Type operator op(const Type& __a, const Type& __b) { \
    return float(__a) op float(__b); \
  } \
  C10_HOST_DEVICE inline Type& operator op##=(Type& __a, const Type& __b) { return __a = __a op __b; } \
  C10_HOST_DEVICE inline float& operator op##=(float& __a, const Type& __b) { \
    return __a op##= float(__b); \
  } \
  __CUKILN_NARROW_MIXED(Type, op, float, float) __CUKILN_NARROW_MIXED(Type, op, double, double) \
  __CUKILN_NARROW_MIXED(Type, op, int, Type) __CUKILN_NARROW_MIXED(Type, op, long, Type) \
  __CUKILN_NARROW_MIXED(Type, op, long long, Type)

// PyTorch compares through the conversion to float, which is ambiguous unless the operators of
// __half are switched off, as its build does. These give the same answers either way.
#define __CUKILN_NARROW_COMPARISON(Type, op) \
  C10_HOST_DEVICE inline bool operator op(const Type& __a, const Type& __b) { \
    return float(__a) op float(__b); \
  } \
  template <class _Tp, __cukiln::__if<__cukiln::__numbers<_Tp>::__value> = 0> \
  C10_HOST_DEVICE bool operator op(const Type& __a, _Tp __b) { return float(__a) op __b; } \
  template <class _Tp, __cukiln::__if<__cukiln::__numbers<_Tp>::__value> = 0> \
  C10_HOST_DEVICE bool operator op(_Tp __a, const Type& __b) { return __a op float(__b); }

#define __CUKILN_NARROW_OPERATORS(Type) \
  C10_HOST_DEVICE inline Type operator-(const Type& __a) { return -float(__a); } \
  __CUKILN_NARROW_ARITHMETIC(Type, +) __CUKILN_NARROW_ARITHMETIC(Type, -) \
  __CUKILN_NARROW_ARITHMETIC(Type, *) __CUKILN_NARROW_ARITHMETIC(Type, /) \
  __CUKILN_NARROW_COMPARISON(Type, ==) __CUKILN_NARROW_COMPARISON(Type, !=) \
  __CUKILN_NARROW_COMPARISON(Type, <) __CUKILN_NARROW_COMPARISON(Type, <=) \
  __CUKILN_NARROW_COMPARISON(Type, >) __CUKILN_NARROW_COMPARISON(Type, >=)
