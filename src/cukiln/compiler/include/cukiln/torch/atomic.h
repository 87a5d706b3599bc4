// Atomic operations on every type that a tensor can hold. Each returns the old value.
#pragma once
#include <cukiln/traits.h>

namespace __cukiln {
template <class _Tp> using __exactly = __if<true, _Tp>;  // so that only the address gives the type

template <size_t> struct __word { typedef unsigned __type; };
template <> struct __word<8> { typedef unsigned long long __type; };

// Swaps the whole word that holds the value, since there is no narrower compare-and-swap for bytes.
template <class _Tp, class _Change> __device__ _Tp __update(_Tp* __address, _Change __change) {
  typedef typename __word<sizeof(_Tp)>::__type _Word;
  const size_t __offset = (size_t)__address % sizeof(_Word);
  _Word* const __whole = (_Word*)((char*)__address - __offset);
  for (_Word __seen = *__whole;;) {
    const _Word __shifted = __seen >> 8 * __offset;
    _Word __before = 0, __after = 0;
    _Tp __old;
    memcpy(&__old, &__shifted, sizeof(_Tp));
    const _Tp __new = __change(__old);
    memcpy(&__before, &__old, sizeof(_Tp));
    memcpy(&__after, &__new, sizeof(_Tp));
    const _Word __found = atomicCAS(__whole, __seen, __seen ^ (__before ^ __after) << 8 * __offset);
    if (__found == __seen) return __old;
    __seen = __found;
  }
}
}

// CUDA has none for these integers. Being templates, they yield to overloads that the source defines.
template <class _Tp, __cukiln::__if<__cukiln::__among<_Tp, long, long long>::__value> = 0>
__device__ _Tp atomicAdd(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return atomicAdd((unsigned long long*)__address, (unsigned long long)__value);
}
template <class _Tp,
          __cukiln::__if<__cukiln::__among<_Tp, bool, signed char, unsigned char, short>::__value> = 0>
__device__ _Tp atomicAdd(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return __cukiln::__update(__address, [=](_Tp __old) { return __old + __value; });
}

template <class _Tp> __device__ _Tp gpuAtomicAdd(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return atomicAdd(__address, __value);
}
template <class _Tp>
__device__ void gpuAtomicAddNoReturn(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  atomicAdd(__address, __value);
}
template <class _Tp> __device__ _Tp gpuAtomicMul(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return __cukiln::__update(__address, [=](_Tp __old) { return __old * __value; });
}
// A NaN on either side wins.
template <class _Tp> __device__ _Tp gpuAtomicMax(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return __cukiln::__update(
      __address, [=](_Tp __old) { return __value != __value || __old < __value ? __value : __old; });
}
template <class _Tp> __device__ _Tp gpuAtomicMin(_Tp* __address, __cukiln::__exactly<_Tp> __value) {
  return __cukiln::__update(
      __address, [=](_Tp __old) { return __value != __value || __value < __old ? __value : __old; });
}
