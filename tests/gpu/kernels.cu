#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
namespace cg = cooperative_groups;

extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__device__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

// Copies late, so that any missing order between streams shows.
extern "C" __global__ void slow_copy(const float* from, float* to, long long cycles) {
  spin(cycles);
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i];
}

struct Body { char tag; double mass; float3 position; };
struct Table { int values[2000]; };
enum class Mode : short { low = -2 };

extern "C" __global__ void echo(double* out, bool flag, signed char tiny, unsigned short small,
                                long long large, uint64_t huge, float single, double wide, __half half,
                                __nv_bfloat16 brain, float4 vector, Body body, Mode mode) {
  double values[] = {(double)flag, (double)tiny, (double)small, (double)large, (double)huge, single,
                     wide, __half2float(half), __bfloat162float(brain), vector.x, vector.w,
                     (double)body.tag, body.mass, body.position.z, (double)(short)mode};
  for (int i = 0; i < 15; ++i) out[i] = values[i];
}

extern "C" __global__ void pick(Table table, int index, int* out) { *out = table.values[index]; }

struct alignas(64) Descriptor { uint64_t words[16]; };  // laid out as a CUtensorMap is
extern "C" __global__ void last_word(char pad, const __grid_constant__ Descriptor it, uint64_t* out) {
  *out = it.words[15] + pad;
}

extern "C" __global__ void widen(const __nv_bfloat16* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }
extern "C" __global__ void masses(const Body* bodies, double* out) { out[threadIdx.x] = bodies[threadIdx.x].mass; }
extern "C" __global__ void imaginary(const float2* z, float* out) { out[threadIdx.x] = z[threadIdx.x].y; }
extern "C" __global__ void gather(const float* x, long long stride, float* y) { y[threadIdx.x] = x[threadIdx.x * stride]; }

extern "C" __global__ void far_shared(int* out, int count) {
  __shared__ int fixed[4096];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = 1;
  for (int i = threadIdx.x; i < count; i += blockDim.x) dynamic[i] = i;
  __syncthreads();
  *out = dynamic[count - 1] + fixed[count % blockDim.x];
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void cluster_size(int* out) { *out = cg::this_cluster().num_blocks(); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) fixed_cluster(int* out) { *out = cg::this_cluster().num_blocks(); }

// Says whether `follower` started while this was still running.
extern "C" __global__ void leader(volatile int* flags) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (long long start = clock64(); !flags[0] && clock64() - start < 400000000;) {}
  flags[1] = flags[0];
}
extern "C" __global__ void follower(volatile int* flags) { flags[0] = 1; }
#endif

extern "C" __global__ void grid_count(int* counter, int* out) {
  if (threadIdx.x == 0) atomicAdd(counter, 1);
  cg::this_grid().sync();
  out[blockIdx.x] = *(volatile int*)counter;
}

__constant__ float weights[2][3];
namespace stats { __device__ unsigned calls = 40; }
extern "C" __global__ void weigh(float* out) {
  *out = weights[0][1] + 10 * weights[1][2];
  ++stats::calls;
}

__device__ __noinline__ int descend(int depth) {
  volatile int frame[64];
  frame[depth % 64] = depth;
  return depth ? descend(depth - 1) + frame[depth % 64] : 0;
}
extern "C" __global__ void recurse(int depth, int* out) { *out = descend(depth); }

extern "C" __global__ void hungry(float* data) {
  float kept[120];
#pragma unroll
  for (int i = 0; i < 120; ++i) kept[i] = ((volatile float*)data)[i];
#pragma unroll
  for (int i = 0; i < 120; ++i) ((volatile float*)data)[i] = kept[119 - i];
}
