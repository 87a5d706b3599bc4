#pragma once
extern "C++" {  // a C header may be included inside extern "C"
#include <cuda/std/climits>
// CCCL gives these the right values but other types, and std::min needs its arguments' to agree.
#undef LONG_MAX
#undef ULONG_MAX
#undef ULLONG_MAX
#define LONG_MAX 0x7fffffffffffffffL
#define ULONG_MAX 0xffffffffffffffffUL
#define ULLONG_MAX 0xffffffffffffffffULL
#define SSIZE_MAX LONG_MAX
}
