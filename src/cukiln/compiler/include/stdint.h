// The types come from cukiln's prelude. CCCL declares them again, which clashes with a source that
// has its own, so that source gets the limits from here.
#pragma once
extern "C++" {  // a C header may be included inside extern "C"
#ifdef __CUKILN_AS_NVCC
#define __CUKILN_INT64 long
#define __CUKILN_INT64_C(value) value##L
#else
#define __CUKILN_INT64 long long
#define __CUKILN_INT64_C(value) value##LL
#endif

#if __has_include(<cuda/std/cstdint>) && !defined(__CUKILN_OWN_INTEGERS)
#include <cuda/std/cstdint>  // it is light
// CCCL's are casts, which #if cannot read, or have another type than the one they describe.
#undef INT32_C
#undef INT64_C
#undef UINT32_C
#undef UINT64_C
#undef UINT64_MAX
#undef SIZE_MAX
#else
#define INT8_MAX 0x7f
#define INT16_MAX 0x7fff
#define INT32_MAX 0x7fffffff
#define INT64_MAX INT64_C(0x7fffffffffffffff)
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 0xff
#define UINT16_MAX 0xffff
#define UINT32_MAX 0xffffffffU
#endif
#define INT32_C(value) value
#define INT64_C(value) __CUKILN_INT64_C(value)
#define UINT32_C(value) value##U
#define UINT64_C(value) __CUKILN_INT64_C(value##U)
#define UINT64_MAX UINT64_C(0xffffffffffffffff)
#define SIZE_MAX 0xffffffffffffffffUL
#ifndef INTPTR_MAX  // CCCL 2 has none of these
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#endif
}
