// The commonest uses of <algorithm>, without the cost of CCCL.
#pragma once
#if __cplusplus >= 201402L
#define __CUKILN_CONSTEXPR14 constexpr
#else
#define __CUKILN_CONSTEXPR14
#endif

namespace std {
template <class _Tp>
__host__ __device__ constexpr const _Tp& min(const _Tp& __a, const _Tp& __b) {
  return __b < __a ? __b : __a;
}
template <class _Tp>
__host__ __device__ constexpr const _Tp& max(const _Tp& __a, const _Tp& __b) {
  return __a < __b ? __b : __a;
}
template <class _Tp>
__host__ __device__ constexpr const _Tp& clamp(const _Tp& __x, const _Tp& __low, const _Tp& __high) {
  return __x < __low ? __low : __high < __x ? __high : __x;
}

template <class _Tp, class _Less>
__host__ __device__ constexpr const _Tp& min(const _Tp& __a, const _Tp& __b, _Less __less) {
  return __less(__b, __a) ? __b : __a;
}
template <class _Tp, class _Less>
__host__ __device__ constexpr const _Tp& max(const _Tp& __a, const _Tp& __b, _Less __less) {
  return __less(__a, __b) ? __b : __a;
}
template <class _Tp, class _Less>
__host__ __device__ constexpr const _Tp& clamp(const _Tp& __x, const _Tp& __low, const _Tp& __high,
                                               _Less __less) {
  return __less(__x, __low) ? __low : __less(__high, __x) ? __high : __x;
}

template <class _Tp, class... _Less>
__host__ __device__ __CUKILN_CONSTEXPR14 _Tp min(initializer_list<_Tp> __all, _Less... __less) {
  const _Tp* __best = __all.begin();
  for (auto __next = __best + 1; __next < __all.end(); ++__next)
    if (&::std::min(*__best, *__next, __less...) == __next) __best = __next;
  return *__best;
}
template <class _Tp, class... _Less>
__host__ __device__ __CUKILN_CONSTEXPR14 _Tp max(initializer_list<_Tp> __all, _Less... __less) {
  const _Tp* __best = __all.begin();
  for (auto __next = __best + 1; __next < __all.end(); ++__next)
    if (&::std::max(*__best, *__next, __less...) == __next) __best = __next;
  return *__best;
}
}
