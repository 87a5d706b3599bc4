// NVRTC has size_t and ptrdiff_t built in; CCCL adds offsetof.
#if __has_include(<cuda/std/cstddef>) && !defined(__CUKILN_OWN_INTEGERS)
#include <cuda/std/cstddef>
#endif
