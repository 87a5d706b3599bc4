// std::numeric_limits for the built-in types, without the cost of CCCL. Unlike a name borrowed from
// cuda::std, it can be specialised. Any other type needs <limits>, and is an error without it.
#pragma once
namespace std {
enum float_round_style {
  round_indeterminate = -1, round_toward_zero, round_to_nearest, round_toward_infinity,
  round_toward_neg_infinity
};
enum float_denorm_style { denorm_indeterminate = -1, denorm_absent, denorm_present };
}

#define __CUKILN_LIMIT(name, ...) \
  __host__ __device__ static constexpr _Tp name() noexcept { return __VA_ARGS__; }

namespace __cukiln {
template <class _Tp> struct __limits_from_cccl;

template <class _Tp, bool _Signed = (_Tp(-1) < _Tp(1)), int _Digits = 8 * sizeof(_Tp) - _Signed>
struct __integer_limits {
  static constexpr bool is_specialized = true, is_signed = _Signed, is_integer = true,
      is_exact = true, is_bounded = true, is_modulo = !_Signed && _Digits > 1, is_iec559 = false,
      has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false,
      has_denorm_loss = false, traps = _Digits > 1, tinyness_before = false;
  static constexpr int radix = 2, digits = _Digits, digits10 = _Digits * 3 / 10, max_digits10 = 0,
      min_exponent = 0, min_exponent10 = 0, max_exponent = 0, max_exponent10 = 0;
  static constexpr std::float_denorm_style has_denorm = std::denorm_absent;
  static constexpr std::float_round_style round_style = std::round_toward_zero;
  __CUKILN_LIMIT(max, _Tp(~0ULL >> (64 - _Digits)))
  __CUKILN_LIMIT(min, _Tp(_Signed ? ~0ULL << (_Digits - _Signed) << 1 : 0))
  __CUKILN_LIMIT(lowest, (min)())
  __CUKILN_LIMIT(epsilon, 0) __CUKILN_LIMIT(round_error, 0) __CUKILN_LIMIT(denorm_min, 0)
  __CUKILN_LIMIT(infinity, 0) __CUKILN_LIMIT(quiet_NaN, 0) __CUKILN_LIMIT(signaling_NaN, 0)
};

// An IEEE 754 layout: a sign, then the exponent, then _Fraction bits.
template <class _Tp, class _Bits, int _Fraction>
struct __float_limits {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false,
      is_exact = false, is_bounded = true, is_modulo = false, is_iec559 = true,
      has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true,
      has_denorm_loss = false, traps = false, tinyness_before = false;
  static constexpr int radix = 2, digits = _Fraction + 1, digits10 = _Fraction * 301 / 1000,
      max_digits10 = 2 + digits * 301 / 1000, max_exponent = 1 << (8 * sizeof(_Bits) - digits - 1),
      min_exponent = 3 - max_exponent, max_exponent10 = max_exponent * 301 / 1000,
      min_exponent10 = (min_exponent - 1) * 301 / 1000;
  static constexpr std::float_denorm_style has_denorm = std::denorm_present;
  static constexpr std::float_round_style round_style = std::round_to_nearest;
  __host__ __device__ static constexpr _Tp __make(_Bits __exponent, _Bits __fraction = 0) {
    return __builtin_bit_cast(_Tp, _Bits((__exponent << _Fraction) + __fraction));
  }
  __CUKILN_LIMIT(min, __make(1))
  __CUKILN_LIMIT(max, __make(2 * max_exponent - 1, _Bits(-1)))
  __CUKILN_LIMIT(lowest, __make(4 * max_exponent - 1, _Bits(-1)))
  __CUKILN_LIMIT(epsilon, __make(max_exponent - digits))
  __CUKILN_LIMIT(round_error, __make(max_exponent - 2))
  __CUKILN_LIMIT(denorm_min, __make(0, 1))
  __CUKILN_LIMIT(infinity, __make(2 * max_exponent - 1))
  __CUKILN_LIMIT(quiet_NaN, __make(2 * max_exponent - 1, _Bits(1) << (_Fraction - 1)))
  __CUKILN_LIMIT(signaling_NaN, __make(2 * max_exponent - 1, _Bits(1) << (_Fraction - 2)))
};
}

namespace std {
template <class _Tp> struct numeric_limits : __cukiln::__limits_from_cccl<_Tp> {};
template <class _Tp> struct numeric_limits<const _Tp> : numeric_limits<_Tp> {};
template <class _Tp> struct numeric_limits<volatile _Tp> : numeric_limits<_Tp> {};
template <class _Tp> struct numeric_limits<const volatile _Tp> : numeric_limits<_Tp> {};
template <> struct numeric_limits<bool> : __cukiln::__integer_limits<bool, false, 1> {};
template <> struct numeric_limits<char> : __cukiln::__integer_limits<char> {};
template <> struct numeric_limits<float> : __cukiln::__float_limits<float, unsigned, 23> {};
template <> struct numeric_limits<double> : __cukiln::__float_limits<double, unsigned long, 52> {};
#define __CUKILN_LIMITS(type) \
  template <> struct numeric_limits<signed type> : __cukiln::__integer_limits<signed type> {}; \
  template <> struct numeric_limits<unsigned type> : __cukiln::__integer_limits<unsigned type> {};
__CUKILN_LIMITS(char) __CUKILN_LIMITS(short) __CUKILN_LIMITS(int) __CUKILN_LIMITS(long)
__CUKILN_LIMITS(long long)
}
