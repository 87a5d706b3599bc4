// What Thrust's headers take from the standard library. The host's classes are only named there, by
// code that a kernel never reaches.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <limits>
#include <utility>

namespace std {
template <class> class allocator;
template <class, class> class basic_istream;
template <class, class> class basic_ostream;
template <class> struct allocator_traits;
struct ostream { template <class _Tp> __device__ ostream& operator<<(const _Tp&); };
struct exception {};
struct runtime_error : exception { __device__ explicit runtime_error(const char*) {} };
}
