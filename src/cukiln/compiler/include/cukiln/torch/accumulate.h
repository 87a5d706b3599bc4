// The types in which PyTorch sums a tensor's elements, and works on single ones.
#pragma once
#include <cukiln/torch/macros.h>
#include <cukiln/traits.h>

struct __half;
namespace c10 {
struct Half;
struct BFloat16;
struct Float8_e4m3fn;
struct Float8_e5m2;
}

namespace at {
template <class _Tp, class = int> struct OpMathType { typedef _Tp type; };
template <class _Tp>
struct OpMathType<
    _Tp, __cukiln::__if<__cukiln::__among<_Tp, Half, BFloat16, Float8_e4m3fn, Float8_e5m2>::__value>> {
  typedef float type;
};
template <class _Tp> using opmath_type = typename OpMathType<_Tp>::type;

template <class _Tp, bool _OnGpu, class = int> struct AccumulateType : OpMathType<_Tp> {};
template <> struct AccumulateType<__half, true> { typedef float type; };
template <> struct AccumulateType<float, false> { typedef double type; };
template <class _Tp, bool _OnGpu>
struct AccumulateType<
    _Tp, _OnGpu,
    __cukiln::__if<__cukiln::__among<_Tp, char, signed char, unsigned char, short, int>::__value>> {
  typedef int64_t type;
};
template <class _Tp, bool _OnGpu> using acc_type = typename AccumulateType<_Tp, _OnGpu>::type;
}
