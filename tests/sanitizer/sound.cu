// Correct kernels that tempt a bounds checker to raise a false alarm, or to change a result.
// Unless test_sound_kernels.py says otherwise, 128 threads work on arrays of 128 items.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cstdint>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <mma.h>
namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

#pragma nv_diag_suppress static_var_with_dynamic_init  // as CUDA's guide does for shared barriers

constexpr int N = 128;

__device__ unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// Pointers as values

__global__ void compare_pointers(const float* a, const float* b, int64_t* out) {
  const float* p = a + threadIdx.x;
  out[threadIdx.x] = (p < b) + 2 * (p == b) + 4 * (p > b);
}

__global__ void subtract_pointers(const float* a, const float* b, int64_t* out) {
  out[threadIdx.x] = b + threadIdx.x - a;
}

__global__ void hash_pointer(const float* x, float* y, int64_t* out) {
  uint64_t hash = reinterpret_cast<uint64_t>(x + threadIdx.x) * 0x9e3779b97f4a7c15;
  out[threadIdx.x] = hash;
  y[threadIdx.x] = x[hash >> 57];
}

__global__ void index_by_address(const float* x, float* y) {
  y[reinterpret_cast<uintptr_t>(x + threadIdx.x) / sizeof(float) % N] = x[threadIdx.x];
}

__global__ void align_pointers(const float* x, float4* y, int n) {
  auto first = reinterpret_cast<const float4*>((reinterpret_cast<uintptr_t>(x) + 15) & ~15ull);
  auto end = reinterpret_cast<const float4*>(reinterpret_cast<uintptr_t>(x + n) & ~15ull);
  if (first + threadIdx.x < end) y[threadIdx.x] = first[threadIdx.x];
}

__global__ void flag_in_low_bit(const float* a, const float* b, float* y) {
  uintptr_t flagged = threadIdx.x % 3 ? reinterpret_cast<uintptr_t>(a) | 1 : reinterpret_cast<uintptr_t>(b);
  y[threadIdx.x] = reinterpret_cast<const float*>(flagged & ~1ull)[threadIdx.x] + (flagged & 1);
}

// The compiler would otherwise simplify the arithmetic away.
template <class T> __device__ T opaque(T value) {
  asm("" : "+l"(value));
  return value;
}

__global__ void reach_by_difference(const float* a, const float* b, float* y) {
  y[threadIdx.x] = a[opaque(b - a) + threadIdx.x];
}

__global__ void reach_by_xor(const float* a, const float* b, float* y) {
  uintptr_t both = opaque(reinterpret_cast<uintptr_t>(a) ^ reinterpret_cast<uintptr_t>(b));
  y[threadIdx.x] = reinterpret_cast<const float*>(reinterpret_cast<uintptr_t>(a) ^ both)[threadIdx.x];
}

__global__ void same_offset_elsewhere(const float* x, float* y) {
  const float* p = opaque(x + threadIdx.x);
  y[p - x] = *p;
}

// As a kernel finds its peer's copy of an item in a symmetric heap.
__global__ void rebase(const char* const* bases, const char* p, float* y, int peer) {
  y[threadIdx.x] = reinterpret_cast<const float*>(bases[peer] + (p - bases[0]))[threadIdx.x];
}

// Ranges and views

__global__ void begin_and_end(const float* begin, const float* end, float* y) {
  for (const float* p = begin + threadIdx.x; p < end; p += blockDim.x) y[threadIdx.x] += *p;
}

__global__ void walk_backwards(const float* x, float* y, int n) {
  for (const float* p = x + n; p != x;) y[threadIdx.x] += *--p;
}

__global__ void add(const float* a, const float* b, float* y) {
  y[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}

__global__ void short_and_long(const float* head, const float* whole, float* y) {
  y[threadIdx.x] = head[threadIdx.x % 4] + whole[threadIdx.x];
}

__device__ __noinline__ float fortran_item(const float* p, int i) { return p[i]; }

__global__ void one_based(const float* x, float* y) {
  y[threadIdx.x] = fortran_item(x - 1, threadIdx.x + 1);
}

__global__ void far_and_back(const float* x, float* y, int64_t origin) {
  y[threadIdx.x] = opaque(x - origin)[origin + threadIdx.x];
}

__global__ void optional_bias(const float* x, const float* bias, float* y) {
  y[threadIdx.x] = x[threadIdx.x] + (bias ? bias[threadIdx.x] : 1);
}

__global__ void sum_items(const float* x, float* y, int n, int stride) {
  float sum = 1;
  for (int i = 0; i < n; ++i) sum += x[i * stride];
  y[threadIdx.x] = sum;
}

__global__ void last_bytes(const char* text, char* out, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = text[n - 1 - threadIdx.x] + 1;
}

__global__ void prefetch_past_the_end(const float* x, float* y) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(x + N + threadIdx.x));
  y[threadIdx.x] = x[threadIdx.x];
}

// Pointers in memory

struct Node { const Node* next; int64_t value; };

__global__ void store_pointers(const float* x, const float** table) {
  table[threadIdx.x] = x + N - 1 - threadIdx.x;
}

__global__ void follow_stored(const float* const* table, float* y) { y[threadIdx.x] = *table[threadIdx.x]; }

__global__ void pointer_table(float* const* rows) { rows[blockIdx.x][threadIdx.x] += 1; }

__global__ void linked_list(const Node* head, int64_t* out) {
  for (const Node* node = head; node; node = node->next) out[threadIdx.x] += node->value;
}

__global__ void through_shared(const float* a, const float* b, float* y) {
  __shared__ const float* sources[2];
  if (threadIdx.x < 2) sources[threadIdx.x] = threadIdx.x ? a : b;
  __syncthreads();
  y[threadIdx.x] = sources[threadIdx.x % 2][threadIdx.x];
}

__global__ void through_shuffle(const float* a, const float* b, float* y) {
  auto own = reinterpret_cast<unsigned long long>(threadIdx.x % 2 ? a : b);
  y[threadIdx.x] = reinterpret_cast<const float*>(__shfl_xor_sync(~0u, own, 1))[threadIdx.x];
}

__global__ void through_local(const float* a, const float* b, float* y, int turn) {
  const float* sources[] = {a, b, a + 1, b + 1};
  sources[turn % 4] = sources[(turn + 1) % 4];
  y[threadIdx.x] = sources[threadIdx.x % 4][threadIdx.x / 2];
}

struct Inputs { const float* arrays[3]; float weights[3]; };

__device__ __noinline__ float weighted(const Inputs& inputs, int k) {
  return inputs.weights[k] * inputs.arrays[k][threadIdx.x];
}

__global__ void grid_constant(const __grid_constant__ Inputs inputs, float* y) {
  y[threadIdx.x] = weighted(inputs, threadIdx.x % 3);
}

__global__ void raw_address(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }

// Shared memory and inline PTX

__global__ void async_zero_fill(const float* x, float4* y, int n) {
  __shared__ float4 tile[32];
  int first = 4 * threadIdx.x, bytes = 4 * max(0, min(4, n - first));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
               ::"r"(shared_address(tile + threadIdx.x)), "l"(x + first), "r"(bytes) : "memory");
  y[threadIdx.x] = tile[threadIdx.x];
}

__global__ void async_ignored_source(const float* x, float* y, int n) {
  __shared__ float tile[N];
  asm volatile("{ .reg .pred ignore; setp.ge.u32 ignore, %2, %3;\n"
               "  cp.async.ca.shared.global [%0], [%1], 4, ignore; cp.async.wait_all; }"
               ::"r"(shared_address(tile + threadIdx.x)), "l"(x + threadIdx.x), "r"(threadIdx.x), "r"(n)
               : "memory");
  y[threadIdx.x] = tile[threadIdx.x];
}

// A load that is predicated off must leave its register as it was.
__global__ void predicated_off(const float* x, float* y, int n) {
  float value = -1;
  asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.f32 %0, [%1]; }"
      : "+f"(value) : "l"(x + threadIdx.x), "r"(threadIdx.x), "r"(n));
  y[threadIdx.x] = value;
}

__global__ void ldmatrix_unused_lanes(const float4* x, float* y) {
  __shared__ float4 rows[8];
  if (threadIdx.x < 8) rows[threadIdx.x] = x[threadIdx.x];
  __syncwarp();
  unsigned pair, row = shared_address(rows) + 16 * threadIdx.x;  // only eight lanes give a row
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(pair) : "r"(row) : "memory");
  y[threadIdx.x] = __uint_as_float(pair);
}

__global__ void swizzled_shared(const float* x, float* y) {
  __shared__ __align__(512) float tile[N];
  unsigned address = shared_address(tile + threadIdx.x);
  address ^= (address & 0x180) >> 3;
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(address), "f"(x[threadIdx.x]) : "memory");
  __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x];
}

__global__ void carved_shared(const float* x, float* y) {
  __shared__ float fixed[N];
  extern __shared__ double wide[];
  extern __shared__ float narrow[];  // the same memory
  int i = threadIdx.x;
  fixed[i] = wide[i] = narrow[2 * N + i] = x[i];
  __syncthreads();
  y[i] = fixed[i ^ 1] + wide[i ^ 2] + narrow[2 * N + (i ^ 3)];
}

__device__ __noinline__ void twice(float* p) { *p *= 2; }

__global__ void every_address_space(const float* x, float* y) {
  __shared__ float tile[N];
  int i = threadIdx.x;
  float own = tile[i] = x[i];
  twice(i % 3 == 0 ? &own : i % 3 == 1 ? tile + i : y + i);
  y[i] += own + tile[i];
}

// The last row of each matrix ends before the leading dimension does.
__global__ void wmma_padded_rows(const half* a, float* c, int stride) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> product;
  wmma::fill_fragment(product, 0);
  wmma::load_matrix_sync(left, a, stride);
  wmma::load_matrix_sync(right, a, stride);
  wmma::mma_sync(product, left, right, product);
  wmma::store_matrix_sync(c, product, stride, wmma::mem_row_major);
}

// Variables

__constant__ float gains[4];
__device__ int launches;
__device__ float primes[4] = {2, 3, 5, 7};
__device__ float* last_primes = primes + 2;

__global__ void count_launches(float* y) {
  static int calls;
  *y = gains[launches++ % 4] + 100 * ++calls;
}

__global__ void pointer_variable(float* y) { y[threadIdx.x] = last_primes[int(threadIdx.x % 4) - 2]; }

__global__ void address_of_variable(int64_t* out) { out[threadIdx.x] = reinterpret_cast<int64_t>(primes); }

__global__ void string_literal(char* out) { out[threadIdx.x] = "fourteen bytes"[threadIdx.x % 15]; }

// The device runtime, and indirect calls

__global__ void print(const char* text, float* y) {
  *y += 1;
  printf("%s at %p is %.1f\n", text, y, *y);
}

__global__ void heap(const float* x, float* y, int n) {
  auto items = static_cast<float*>(malloc(n * sizeof(float)));
  for (int i = 0; i < n; ++i) items[i] = x[i];
  y[threadIdx.x] = items[threadIdx.x % n];
  free(items);
}

struct Reader { __device__ virtual float read(const float* x) const = 0; };
struct Forward : Reader { __device__ float read(const float* x) const override { return x[threadIdx.x]; } };
struct Backward : Reader { __device__ float read(const float* x) const override { return x[N - 1 - threadIdx.x]; } };

__global__ void virtual_call(const float* x, float* y) {
  Forward forward;
  Backward backward;
  const Reader* readers[] = {&forward, &backward};
  y[threadIdx.x] = readers[threadIdx.x % 2]->read(x);
}

__device__ __noinline__ float negated(const float* p) { return -*p; }
__device__ __noinline__ float squared(const float* p) { return *p * *p; }
__device__ float (*operations[])(const float*) = {negated, squared};

__global__ void function_pointer(const float* x, float* y) {
  y[threadIdx.x] = operations[threadIdx.x % 2](x + threadIdx.x);
}

__global__ void direct_call(const float* x, float* y) { y[threadIdx.x] = squared(x + threadIdx.x); }

// Cooperation

__global__ void grid_sync(float* x, float* y) {
  cg::grid_group grid = cg::this_grid();
  x[grid.thread_rank()] += 1;
  grid.sync();
  y[grid.thread_rank()] = x[N - 1 - grid.thread_rank()];
}

__global__ void warp_reduce(const float* x, float* y) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  y[threadIdx.x] = cg::reduce(warp, x[threadIdx.x], cg::plus<float>());
}

// A tile of several warps works in the shared memory that the driver reserves.
__global__ void wide_tile_reduce(const float* x, float* y) {
  auto tile = cg::tiled_partition<128>(cg::this_thread_block());
  y[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<float>());
}

__global__ void group_copy(const float* x, float* y, int n) {
  __shared__ float tile[N];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, tile, x, n * sizeof(float));
  cg::wait(block);
  y[threadIdx.x] = tile[threadIdx.x % n];
}

__global__ void barrier(const float* x, float* y) {
  __shared__ float tile[N];
  __shared__ cuda::barrier<cuda::thread_scope_block> filled;
  if (threadIdx.x == 0) init(&filled, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(tile + threadIdx.x, x + threadIdx.x, cuda::aligned_size_t<4>(4), filled);
  filled.arrive_and_wait();
  y[threadIdx.x] = tile[N - 1 - threadIdx.x];
}

__global__ void pipeline(const float* x, float* y, int tiles) {
  __shared__ float stages[2][N];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  cg::thread_block block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  for (int used = 0, fetched = 0; used < tiles; ++used) {
    for (; fetched < min(tiles, used + 2); ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2], x + fetched * N, sizeof(stages[0]), pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    y[threadIdx.x] += stages[used % 2][N - 1 - threadIdx.x];
    pipe.consumer_release();
  }
}

__global__ void bulk_copy(const float* x, float* y) {
  __shared__ __align__(16) float tile[N];
  __shared__ cuda::barrier<cuda::thread_scope_block> filled;
  if (threadIdx.x == 0) {
    init(&filled, blockDim.x);
    asm volatile("fence.proxy.async;" ::: "memory");
    cuda::memcpy_async(tile, x, cuda::aligned_size_t<16>(sizeof(tile)), filled);
  }
  __syncthreads();
  filled.arrive_and_wait();
  y[threadIdx.x] = tile[N - 1 - threadIdx.x];
}

__global__ void cluster_exchange(const float* x, float* y) {
  __shared__ float tile[N / 2];
  cg::cluster_group cluster = cg::this_cluster();
  tile[threadIdx.x] = x[cluster.thread_rank()];
  cluster.sync();
  y[cluster.thread_rank()] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

// Code generation

// Takes nearly all of the 64 registers that a thread of a full block can have.
__global__ void many_registers(const float* x, float* y) {
  constexpr int ROWS = 52;
  float column[ROWS], sum = 0;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) sum += column[i] = x[i * 1024 + threadIdx.x];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) y[i * 1024 + threadIdx.x] = column[i] * sum;
}

// Reducing a huge angle takes a call, a local array and a table in global memory.
__global__ void huge_angles(const double* x, double* y) {
  y[threadIdx.x] = sin(x[threadIdx.x] * 1e200) + cosf(x[threadIdx.x] * 1e30);
}

// Only ptxas fuses a product with a subtraction, and a branch between the two would stop it.
__global__ void fused_multiply_add(const float* a, const float* b, const float* c, float* y) {
  int i = threadIdx.x;
  float product = a[i] * b[i];
  y[i] = product - c[i];
  product = a[i ^ 1] * c[i];
  y[N + i] = b[i ^ 1] - product;
  y[2 * N + i] = a[i ^ 2] * b[i ^ 2] - c[i ^ 2] * c[i ^ 3];
}

__global__ void dense_switch(const float* a, const float* b, float* y) {
  int i = threadIdx.x;
  switch (i % 12) {
    case 0: y[i] = a[i]; break;
    case 1: y[i] = b[i]; break;
    case 2: y[i] = a[i] + b[0]; break;
    case 3: y[i] = sqrtf(fabsf(b[i])); break;
    case 4: y[i] = a[i / 2] * 3; break;
    case 5: y[i] = expf(a[i]); break;
    case 6: y[i] = fminf(a[i], b[i]); break;
    case 7: y[i] = a[i] / b[i]; break;
    case 8: y[i] = floorf(b[i - 1]); break;
    case 9: y[i] = -a[N - 1]; break;
    case 10: atomicAdd(y + i, b[i]); break;
  }
}

// The compiler reads all three items with one load of four.
__global__ void widened_load(float* y) {
  extern __shared__ float three[];
  three[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = three[0] + three[1] + three[2];
}

// Each of these works on the whole word around its byte.
__global__ void byte_atomics(unsigned char* counts, unsigned char* flags) {
  cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(counts[threadIdx.x]).fetch_add(1);
  unsigned char* flag = flags + threadIdx.x;
  size_t skew = reinterpret_cast<size_t>(flag) & 3;
  atomicXor(reinterpret_cast<unsigned*>(flag - skew), 1u << 8 * skew);
}

// Where two pointers are equal, the compiler may use either.
__global__ void last_item(const float* p, const float* end, float* y) {
  while (p != end && *p < 1e9f) ++p;
  if (p == end) y[0] = p[-1];
}

__global__ void reversed_bytes(const char* x, char* y, size_t start, size_t end) {
  size_t i = start + threadIdx.x;
  if (i < end) y[i - start] = x[end - 1 - i];
}

__global__ void rebase_by_numbers(const char* p, size_t own, size_t peer, float* y) {
  y[threadIdx.x] = reinterpret_cast<char*>(peer + (reinterpret_cast<size_t>(p) - own))[threadIdx.x];
}

__device__ unsigned bar;
__constant__ int COUNT = 3;

__global__ void names_of_opcodes(float* y) {
  bar = COUNT;
  __syncthreads();
  y[threadIdx.x] = *const_cast<volatile unsigned*>(&bar);
}

__constant__ int leaves[4];
__constant__ const int* first_leaf = leaves + 1;

__global__ void pointer_to_constant(float* y) { y[threadIdx.x] = first_leaf - leaves; }
