// CCCL 2 leaves this out under NVRTC, and uses it all the same.
#pragma once
#if __has_include(<thrust/detail/execute_with_dependencies.h>)
#include <thrust/detail/execute_with_dependencies.h>
#endif
#include_next <thrust/detail/execute_with_allocator.h>
