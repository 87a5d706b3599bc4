// __CUKILN_USE((pair)(swap)) declares those names of cuda::std in the current namespace.
//
// A using-directive would be shorter, but a source's own `using namespace std` would pass it on,
// and then sqrt, min and move would be ambiguous. A using-declaration sees only the overloads
// declared before it, so each header that adds some to `get` or `swap` names them again.
#pragma once
#include <cuda/std/version>

// A source that fills `std` itself needs the directive, which its own declarations can hide.
#if CCCL_VERSION >= 2008000 && __cplusplus >= 201703L && !defined(__CUKILN_OWN_STD)
#define __CUKILN_EACH(...) __CUKILN_CLOSE(__VA_ARGS__)
#define __CUKILN_CLOSE(...) __VA_ARGS__##_END
#else  // some of the names are missing, and one missing name would spoil the whole header
#define __CUKILN_EACH(...) using namespace ::cuda::std;
#endif

// Each pair of macros takes turns to consume the list. _T and _V also declare name_t and name_v.
#define __CUKILN_USE(names) __CUKILN_EACH(__CUKILN_A names)
#define __CUKILN_A(name) using ::cuda::std::name; __CUKILN_B
#define __CUKILN_B(name) using ::cuda::std::name; __CUKILN_A
#define __CUKILN_A_END
#define __CUKILN_B_END

#define __CUKILN_USE_T(names) __CUKILN_EACH(__CUKILN_TA names)
#define __CUKILN_TA(name) using ::cuda::std::name, ::cuda::std::name##_t; __CUKILN_TB
#define __CUKILN_TB(name) using ::cuda::std::name, ::cuda::std::name##_t; __CUKILN_TA
#define __CUKILN_TA_END
#define __CUKILN_TB_END

#define __CUKILN_USE_V(names) __CUKILN_EACH(__CUKILN_VA names)
#define __CUKILN_VA(name) using ::cuda::std::name, ::cuda::std::name##_v; __CUKILN_VB
#define __CUKILN_VB(name) using ::cuda::std::name, ::cuda::std::name##_v; __CUKILN_VA
#define __CUKILN_VA_END
#define __CUKILN_VB_END
