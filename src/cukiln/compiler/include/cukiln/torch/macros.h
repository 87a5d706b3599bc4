// The macros and small helpers that PyTorch gives to device code.
#pragma once
namespace c10 {}
namespace at { using namespace c10; }
namespace torch { using namespace at; }

#define C10_HOST __host__
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_NOINLINE __noinline__
#define C10_RESTRICT __restrict
#define C10_UNUSED [[maybe_unused]]
#define C10_LIKELY(condition) (__builtin_expect(bool(condition), 1))
#define C10_UNLIKELY(condition) (__builtin_expect(bool(condition), 0))
#define C10_WARP_SIZE 32

#if __CUDA_ARCH__ == 750
#define __CUKILN_THREADS_PER_SM 1024
#elif __CUDA_ARCH__ == 860 || __CUDA_ARCH__ == 870 || __CUDA_ARCH__ == 890 || __CUDA_ARCH__ == 1200
#define __CUKILN_THREADS_PER_SM 1536
#else
#define __CUKILN_THREADS_PER_SM 2048
#endif
// Bounds that the target cannot meet are replaced by ones that it can.
#define C10_MAX_THREADS_PER_BLOCK(threads) ((threads) > 1024 ? 256 : (threads))
#define C10_MIN_BLOCKS_PER_SM(threads, blocks) \
  ((threads) * (blocks) > __CUKILN_THREADS_PER_SM ? (__CUKILN_THREADS_PER_SM - 1) / (threads) + 1 \
                                                  : (blocks))
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(C10_MAX_THREADS_PER_BLOCK(threads))
#define C10_LAUNCH_BOUNDS_2(threads, blocks) \
  __launch_bounds__(C10_MAX_THREADS_PER_BLOCK(threads), C10_MIN_BLOCKS_PER_SM(threads, blocks))

// Unlike assert, these stay on under NDEBUG. They are whole statements, so the semicolon is optional.
#define CUDA_KERNEL_ASSERT_MSG(condition, message) \
  if (!(condition)) { __assertfail(message, __FILE__, __LINE__, __func__, sizeof(char)); }
#define CUDA_KERNEL_ASSERT(condition) CUDA_KERNEL_ASSERT_MSG(condition, #condition)

namespace at {
template <class _Tp> __host__ __device__ constexpr _Tp ceil_div(_Tp __count, _Tp __step) {
  return (__count + __step - 1) / __step;
}
template <class _Tp> __host__ __device__ constexpr _Tp round_up(_Tp __count, _Tp __step) {
  return at::ceil_div(__count, __step) * __step;
}
}
