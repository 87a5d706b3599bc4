// c10::complex with its arithmetic, but not its transcendental functions.
#pragma once
#include <cukiln/torch/macros.h>
#include <cukiln/traits.h>

#define __CUKILN_COMPLEX_OPERATOR(op) \
  C10_HOST_DEVICE friend constexpr complex operator op(complex __a, const complex& __b) { \
    return __a op##= __b; \
  } \
  C10_HOST_DEVICE friend constexpr complex operator op(complex __a, const _Tp& __b) { \
    return __a op##= __b; \
  }

namespace c10 {
template <class _Tp> struct alignas(2 * sizeof(_Tp)) complex {
  typedef _Tp value_type;
  _Tp real_ = 0, imag_ = 0;

  complex() = default;
  C10_HOST_DEVICE constexpr complex(const _Tp& __real, const _Tp& __imag = _Tp())
      : real_(__real), imag_(__imag) {}
  template <class _Up, __cukiln::__if<(sizeof(_Up) < sizeof(_Tp))> = 0>
  C10_HOST_DEVICE constexpr complex(const complex<_Up>& __z) : real_(__z.real_), imag_(__z.imag_) {}
  template <class _Up, __cukiln::__if<(sizeof(_Up) > sizeof(_Tp))> = 0>
  C10_HOST_DEVICE constexpr explicit complex(const complex<_Up>& __z)
      : real_(__z.real_), imag_(__z.imag_) {}

  C10_HOST_DEVICE constexpr _Tp real() const { return real_; }
  C10_HOST_DEVICE constexpr _Tp imag() const { return imag_; }
  C10_HOST_DEVICE constexpr void real(_Tp __value) { real_ = __value; }
  C10_HOST_DEVICE constexpr void imag(_Tp __value) { imag_ = __value; }
  C10_HOST_DEVICE constexpr explicit operator bool() const { return real_ || imag_; }
  C10_HOST_DEVICE constexpr complex operator+() const { return *this; }
  C10_HOST_DEVICE constexpr complex operator-() const { return {-real_, -imag_}; }

  C10_HOST_DEVICE constexpr complex& operator+=(_Tp __x) { return *this = {real_ + __x, imag_}; }
  C10_HOST_DEVICE constexpr complex& operator-=(_Tp __x) { return *this = {real_ - __x, imag_}; }
  C10_HOST_DEVICE constexpr complex& operator*=(_Tp __x) { return *this = {real_ * __x, imag_ * __x}; }
  C10_HOST_DEVICE constexpr complex& operator/=(_Tp __x) { return *this = {real_ / __x, imag_ / __x}; }
  C10_HOST_DEVICE constexpr complex& operator+=(const complex& __z) {
    return *this = {real_ + __z.real_, imag_ + __z.imag_};
  }
  C10_HOST_DEVICE constexpr complex& operator-=(const complex& __z) { return *this += -__z; }
  C10_HOST_DEVICE constexpr complex& operator*=(const complex& __z) {
    return *this = {real_ * __z.real_ - imag_ * __z.imag_, real_ * __z.imag_ + imag_ * __z.real_};
  }
  // Smith's method: dividing through by the larger part keeps the squares from overflowing.
  C10_HOST_DEVICE constexpr complex& operator/=(const complex& __z) {
    const _Tp __c = __z.real_, __d = __z.imag_;
    if (!__z) return *this /= _Tp(0);
    if ((__c < 0 ? -__c : __c) >= (__d < 0 ? -__d : __d)) {
      const _Tp __ratio = __d / __c, __scale = 1 / (__c + __d * __ratio);
      return *this = complex(real_ + imag_ * __ratio, imag_ - real_ * __ratio) * __scale;
    }
    const _Tp __ratio = __c / __d, __scale = 1 / (__d + __c * __ratio);
    return *this = complex(real_ * __ratio + imag_, imag_ * __ratio - real_) * __scale;
  }

  // A real number on the left is converted, except where its zero part would turn infinity to NaN.
  __CUKILN_COMPLEX_OPERATOR(+) __CUKILN_COMPLEX_OPERATOR(-)
  __CUKILN_COMPLEX_OPERATOR(*) __CUKILN_COMPLEX_OPERATOR(/)
  C10_HOST_DEVICE friend constexpr complex operator*(const _Tp& __a, complex __b) { return __b *= __a; }
  C10_HOST_DEVICE friend constexpr bool operator==(const complex& __a, const complex& __b) {
    return __a.real_ == __b.real_ && __a.imag_ == __b.imag_;
  }
  C10_HOST_DEVICE friend constexpr bool operator!=(const complex& __a, const complex& __b) {
    return !(__a == __b);
  }
};

// For gpuAtomicAdd. Each part is atomic by itself.
template <class _Tp> __device__ complex<_Tp> atomicAdd(complex<_Tp>* __address, complex<_Tp> __z) {
  return {::atomicAdd(&__address->real_, __z.real_), ::atomicAdd(&__address->imag_, __z.imag_)};
}
}

namespace std {
#define __CUKILN_OF_COMPLEX(Result, name, ...) \
  template <class _Tp> C10_HOST_DEVICE constexpr Result name(const c10::complex<_Tp>& __z) { \
    return __VA_ARGS__; \
  }
__CUKILN_OF_COMPLEX(_Tp, real, __z.real_)
__CUKILN_OF_COMPLEX(_Tp, imag, __z.imag_)
__CUKILN_OF_COMPLEX(_Tp, abs, ::hypot(__z.real_, __z.imag_))
__CUKILN_OF_COMPLEX(_Tp, arg, ::atan2(__z.imag_, __z.real_))
__CUKILN_OF_COMPLEX(_Tp, norm, __z.real_ * __z.real_ + __z.imag_ * __z.imag_)
__CUKILN_OF_COMPLEX(c10::complex<_Tp>, conj, {__z.real_, -__z.imag_})
}
