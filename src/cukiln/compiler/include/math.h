// NVRTC has the functions built in, but only for float and double, and none of the constants.
#pragma once
extern "C++" {  // a C header may be included inside extern "C"
#include <cukiln/float_classes.h>
#include <cukiln/traits.h>

#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#ifndef HUGE_VAL
#define HUGE_VAL __builtin_bit_cast(double, 0x7ff0000000000000)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef MAXFLOAT
#define MAXFLOAT 3.40282347e+38F
#endif
// Sources often define these again with 21 digits, which is no warning if the spelling is the same.
#ifndef M_E
#define M_E 2.7182818284590452354
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.4426950408889634074
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.43429448190325182765
#endif
#ifndef M_LN2
#define M_LN2 0.69314718055994530942
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.78539816339744830962
#endif
#ifndef M_1_PI
#define M_1_PI 0.31830988618379067154
#endif
#ifndef M_2_PI
#define M_2_PI 0.63661977236758134308
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.70710678118654752440
#endif

// Integers, and any mix of types, are worked in double. A built-in overload that matches exactly is
// preferred to these, and as they are variadic, so is any template of CCCL's or of the source's.
#define __CUKILN_IN_DOUBLE(name) \
  namespace __cukiln { \
  template <class... _Args, __if<__numbers<_Args...>::__value> = 0> \
  __host__ __device__ auto name(_Args... __args) -> decltype(::name(double(__args)...)) { \
    return ::name(double(__args)...); \
  } \
  } \
  using __cukiln::name;
__CUKILN_IN_DOUBLE(acos) __CUKILN_IN_DOUBLE(acosh) __CUKILN_IN_DOUBLE(asin)
__CUKILN_IN_DOUBLE(asinh) __CUKILN_IN_DOUBLE(atan) __CUKILN_IN_DOUBLE(atan2)
__CUKILN_IN_DOUBLE(atanh) __CUKILN_IN_DOUBLE(cbrt) __CUKILN_IN_DOUBLE(ceil)
__CUKILN_IN_DOUBLE(copysign) __CUKILN_IN_DOUBLE(cos) __CUKILN_IN_DOUBLE(cosh)
__CUKILN_IN_DOUBLE(erf) __CUKILN_IN_DOUBLE(erfc) __CUKILN_IN_DOUBLE(exp) __CUKILN_IN_DOUBLE(exp2)
__CUKILN_IN_DOUBLE(expm1) __CUKILN_IN_DOUBLE(fabs) __CUKILN_IN_DOUBLE(fdim)
__CUKILN_IN_DOUBLE(floor) __CUKILN_IN_DOUBLE(fma) __CUKILN_IN_DOUBLE(fmax) __CUKILN_IN_DOUBLE(fmin)
__CUKILN_IN_DOUBLE(fmod) __CUKILN_IN_DOUBLE(hypot) __CUKILN_IN_DOUBLE(ilogb)
__CUKILN_IN_DOUBLE(lgamma) __CUKILN_IN_DOUBLE(llrint) __CUKILN_IN_DOUBLE(llround)
__CUKILN_IN_DOUBLE(log) __CUKILN_IN_DOUBLE(log10) __CUKILN_IN_DOUBLE(log1p) __CUKILN_IN_DOUBLE(log2)
__CUKILN_IN_DOUBLE(logb) __CUKILN_IN_DOUBLE(lrint) __CUKILN_IN_DOUBLE(lround)
__CUKILN_IN_DOUBLE(nearbyint) __CUKILN_IN_DOUBLE(nextafter) __CUKILN_IN_DOUBLE(remainder)
__CUKILN_IN_DOUBLE(rint) __CUKILN_IN_DOUBLE(round) __CUKILN_IN_DOUBLE(sin) __CUKILN_IN_DOUBLE(sinh)
__CUKILN_IN_DOUBLE(sqrt) __CUKILN_IN_DOUBLE(tan) __CUKILN_IN_DOUBLE(tanh) __CUKILN_IN_DOUBLE(tgamma)
__CUKILN_IN_DOUBLE(trunc) __CUKILN_IN_DOUBLE(pow) __CUKILN_IN_DOUBLE(isfinite)
__CUKILN_IN_DOUBLE(isinf) __CUKILN_IN_DOUBLE(isnan) __CUKILN_IN_DOUBLE(signbit)

#define __CUKILN_FIRST_IN_DOUBLE(name) \
  template <class _Tp, class... _Rest, \
            __cukiln::__if<__cukiln::__numbers<_Tp>::__value && \
                           !__cukiln::__among<_Tp, float, double>::__value> = 0> \
  __host__ __device__ double name(_Tp __x, _Rest... __rest) { return name(double(__x), __rest...); }
__CUKILN_FIRST_IN_DOUBLE(frexp) __CUKILN_FIRST_IN_DOUBLE(ldexp) __CUKILN_FIRST_IN_DOUBLE(scalbn)
__CUKILN_FIRST_IN_DOUBLE(scalbln)

template <class... _Tp, __cukiln::__if<__cukiln::__numbers<_Tp...>::__value> = 0>
__host__ __device__ int fpclassify(_Tp... __x) {
  const double __size = ::fabs(double(__x)...);
  const double __least = __cukiln::__among<float, _Tp...>::__value ? 0x1p-126 : 0x1p-1022;
  if (!::isfinite(__size)) return ::isnan(__size) ? FP_NAN : FP_INFINITE;
  return __size == 0 ? FP_ZERO : __size < __least ? FP_SUBNORMAL : FP_NORMAL;
}
template <class... _Tp, __cukiln::__if<__cukiln::__numbers<_Tp...>::__value> = 0>
__host__ __device__ bool isnormal(_Tp... __x) { return ::fpclassify(__x...) == FP_NORMAL; }
}
