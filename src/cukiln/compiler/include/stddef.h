// NVRTC has size_t, ptrdiff_t and NULL built in.
#pragma once
extern "C++" {  // a C header may be included inside extern "C"
#if __has_include(<cuda/std/cstddef>) && !defined(__CUKILN_OWN_INTEGERS)
#include <cuda/std/cstddef>  // it is light, but its offsetof is not a constant expression
#endif
#undef offsetof
#define offsetof(type, member) ((::size_t)__INTADDR__(&((type*)0)->member))
}
