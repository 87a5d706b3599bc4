// Runs some kernels on the CPU, thread by thread, when the stand-in driver is asked to launch one.
// It finds them by their mangled names, which are the same here as on the GPU.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dlfcn.h>

#include <chrono>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <utility>

static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class T> static T atomicAdd(T* total, T value) { return std::exchange(*total, *total + value); }

template <class T> static void atomicMin(T* least, T value) { *least = std::min(*least, value); }
static long long clock64() { return std::chrono::steady_clock::now().time_since_epoch().count() * 2; }
static thread_local int fault, launch_bound;
static void __trap() { fault = 719; }
using std::isfinite, std::isnan, std::max, std::min;

#undef __global__
#define __global__
#undef __launch_bounds__
#define __launch_bounds__(threads)
#define FLAW (1024 - launch_bound)
#include "../../examples/blur.cu"
#include "../../src/cukiln/tuning/sandbox/compare.cu"
#include "functions.cu"
#include "tuning.cu"

template <class... Types, size_t... indices>
static void call(void (*kernel)(Types...), void** arguments, std::index_sequence<indices...>) {
  kernel(*static_cast<Types*>(arguments[indices])...);
}

template <class... Types>
static std::pair<std::string, std::function<void(void**)>> entry(void (*kernel)(Types...)) {
  Dl_info symbol;
  dladdr(reinterpret_cast<void*>(kernel), &symbol);
  return {symbol.dli_sname,
          [kernel](void** arguments) { call(kernel, arguments, std::index_sequence_for<Types...>()); }};
}

#define EACH_TYPE(kernel) \
  entry(kernel<float>), entry(kernel<double>), entry(kernel<__half>), entry(kernel<__nv_bfloat16>)

#define EACH_ITEMS(T) entry(stretch<T, 1>), entry(stretch<T, 2>), entry(stretch<T, 4>)

extern "C" int run_on_host(const char* symbol, unsigned blocks, unsigned threads, int bound,
                           void** arguments) {
  static const std::map<std::string, std::function<void(void**)>> kernels = {
      EACH_TYPE(wave), EACH_TYPE(wave_slope), EACH_TYPE(energy), entry(convert<float, int>),
      entry(convert<float, double>), entry(saxpy), entry(both), entry(line),
      entry(compare), entry(twice), entry(add), entry(grouped), entry(blend), entry(append), entry(fill),
      EACH_ITEMS(float),
      EACH_ITEMS(double), EACH_ITEMS(__half), EACH_ITEMS(__nv_bfloat16), EACH_ITEMS(int),
      entry(blur<1>), entry(blur<2>), entry(blur<4>), entry(blur<8>)};
  auto kernel = kernels.find(symbol);
  blockDim.x = threads, launch_bound = bound, fault = 0;
  for (blockIdx.x = 0; kernel != kernels.end() && blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel->second(arguments);
  return fault;
}
