// NVRTC before 13.5 rejects `friend class thrust::iterator_core_access`, because the class is in an
// inline namespace. It accepts the name that the class has inside itself.
#pragma once
#include <thrust/iterator/iterator_adaptor.h>
#define iterator_core_access iterator_core_access::iterator_core_access
#include_next <thrust/detail/pointer.h>
#undef iterator_core_access

#if THRUST_MAJOR_VERSION == 3 && THRUST_MINOR_VERSION == 0
// Thrust specialises std's template, which cuda::std's consults only under nvcc.
template <class _Element, class _Tag, class _Reference, class _Derived>
struct cuda::std::iterator_traits<thrust::pointer<_Element, _Tag, _Reference, _Derived>>
    : ::std::iterator_traits<thrust::pointer<_Element, _Tag, _Reference, _Derived>> {};
#endif
