// The few traits that the light headers need, since CCCL's take a second or more to parse.
// All of these headers use reserved names, because a source may define T or N as a macro.
#pragma once
namespace __cukiln {
template <bool, class _Tp = int> struct __enable {};
template <class _Tp> struct __enable<true, _Tp> { typedef _Tp __type; };
template <bool _Holds, class _Tp = int> using __if = typename __enable<_Holds, _Tp>::__type;

template <class, class> struct __same { static constexpr bool __value = false; };
template <class _Tp> struct __same<_Tp, _Tp> { static constexpr bool __value = true; };

template <class _Tp, class... _Choices> struct __among { static constexpr bool __value = false; };
template <class _Tp, class _First, class... _Rest> struct __among<_Tp, _First, _Rest...> {
  static constexpr bool __value = __same<_Tp, _First>::__value || __among<_Tp, _Rest...>::__value;
};

template <class... _Types> struct __numbers { static constexpr bool __value = true; };
template <class _Tp, class... _Rest> struct __numbers<_Tp, _Rest...> {
  static constexpr bool __value =
      __among<_Tp, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
              unsigned long, long long, unsigned long long, float, double, long double>::__value &&
      __numbers<_Rest...>::__value;
};
}
