// Kernels with one planted fault each. tests/support/faults.py launches them and says what each
// should report. Unless it says otherwise, 128 threads work on arrays of 128 items.
#include <cassert>
#include <cstdint>
#include <cuda_fp16.h>
#include <mma.h>
namespace wmma = nvcuda::wmma;

constexpr int N = 128;

__device__ unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// The ends of an array

__global__ void read_after(const float* x, float* y) {
  y[threadIdx.x] = x[threadIdx.x + 1];  // fault: read_after
}

__global__ void write_after(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) y[i] = 2;  // fault: write_after
}

__global__ void read_before(const float* x, float* y) {
  int i = threadIdx.x;
  y[i] = x[i - 1];  // fault: read_before
}

__global__ void write_before(float* y) {
  int i = threadIdx.x;
  y[i - 3] = 2;  // fault: write_before
}

__global__ void missing_guard(float* y) {
  y[blockIdx.x * blockDim.x + threadIdx.x] = 2;  // fault: missing_guard
}

__global__ void unrolled_loop(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += x[i];  // fault: unrolled_loop
  y[threadIdx.x] = sum;
}

__global__ void into_neighbour(float* x, const float* y) {
  x[threadIdx.x + 1] = y[threadIdx.x] + 1;  // fault: into_neighbour
}

__global__ void one_byte_after(char* text, int length) {
  text[length] = 0;  // fault: one_byte_after
}

__global__ void empty_array(const float* x, float* y) {
  y[threadIdx.x] = x[0];  // fault: empty_array
}

// Vectors that start inside an array and end outside it

__global__ void float4_straddles(const float* x, float4* y) {
  y[threadIdx.x] = reinterpret_cast<const float4*>(x)[threadIdx.x];  // fault: float4_straddles
}

__global__ void double2_straddles(const double2* x, double* y) {
  reinterpret_cast<double2*>(y)[threadIdx.x] = x[threadIdx.x];  // fault: double2_straddles
}

__global__ void half2_straddles(const half* x, half2* y) {
  y[threadIdx.x] = reinterpret_cast<const half2*>(x)[threadIdx.x];  // fault: half2_straddles
}

// Pointers that may not be used as they are

__global__ void null_read(const float* bias, float* y) {
  y[threadIdx.x] = bias[threadIdx.x];  // fault: null_read
}

__global__ void null_write(float* y) {
  y[threadIdx.x] = 2;  // fault: null_write
}

__global__ void misaligned_vector(const float* x, float4* y, int first) {
  *y = *reinterpret_cast<const float4*>(x + first);  // fault: misaligned_vector
}

__global__ void misaligned_word(char* packet, int offset) {
  *reinterpret_cast<int*>(packet + offset) = 2;  // fault: misaligned_word
}

__global__ void write_to_read_only(const float* x) {
  const_cast<float*>(x)[threadIdx.x] = 2;  // fault: write_to_read_only
}

// Shared memory

__global__ void static_shared(const float* x, float* y) {
  __shared__ float tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x + 1];  // fault: static_shared
}

// Whichever order the arrays are laid out in, one end of `middle` touches another array.
__global__ void shared_into_neighbour(float* y, int shift) {
  __shared__ float first[N], middle[N], last[N];
  int i = threadIdx.x;
  first[i] = middle[i] = last[i] = y[i];
  __syncthreads();
  middle[i + shift] = 2;  // fault: shared_into_neighbour
  __syncthreads();
  y[i] = first[i] + middle[i] + last[i];
}

__global__ void misaligned_shared(const float* x, float2* y, int first) {
  __shared__ __align__(8) float tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) *y = *reinterpret_cast<float2*>(tile + first);  // fault: misaligned_shared
}

extern __shared__ float staged[];

__global__ void dynamic_shared(float* y) {
  staged[threadIdx.x] = y[threadIdx.x];  // fault: dynamic_shared
  __syncthreads();
  y[threadIdx.x] = staged[threadIdx.x / 2];
}

__global__ void forgotten_shared_bytes(const float* x) {
  staged[threadIdx.x] = x[threadIdx.x];  // fault: forgotten_shared_bytes
}

// Shapes and strides

__global__ void strided_view(float* view, int stride) {
  view[threadIdx.y * stride + threadIdx.x] = 2;  // fault: strided_view
}

__global__ void swapped_axes(float* matrix, int columns) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = threadIdx.x;
  matrix[column * columns + row] = 2;  // fault: swapped_axes
}

// Atomics, and loads through the read-only cache

__global__ void atomic_add(int* counts, int* ranks) {
  ranks[threadIdx.x] = atomicAdd(&counts[threadIdx.x + 1], 1);  // fault: atomic_add
}

__global__ void atomic_cas(long long* slots) {
  atomicCAS((unsigned long long*)&slots[threadIdx.x + 1], 1, 2);  // fault: atomic_cas
}

__global__ void reduction(float* sums) {
  float* sum = sums + threadIdx.x + 1;
  asm volatile("red.global.add.f32 [%0], 1.0;" ::"l"(sum) : "memory");  // fault: reduction
}

__global__ void shared_atomic(int* y) {
  __shared__ int bins[N];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[threadIdx.x + 1], 1);  // fault: shared_atomic
  __syncthreads();
  y[threadIdx.x] = bins[threadIdx.x];
}

__global__ void ldg(const float* __restrict__ x, float* __restrict__ y) {
  y[threadIdx.x] = __ldg(x + threadIdx.x + 1);  // fault: ldg
}

// Pointers that are chosen at run time

__global__ void generic_to_global(const float* x, float* y, bool cached) {
  __shared__ float tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  const float* source = cached ? tile : x;
  y[threadIdx.x] = source[threadIdx.x + 1];  // fault: generic_to_global
}

__global__ void generic_to_shared(float* y, bool cached) {
  __shared__ float tile[N];
  tile[threadIdx.x] = 0;
  __syncthreads();
  float* target = cached ? tile : y;
  target[threadIdx.x + 1] = 2;  // fault: generic_to_shared
  __syncthreads();
  y[threadIdx.x] += tile[threadIdx.x];
}

__global__ void chosen_by_condition(float* even, float* odd) {
  float* target = threadIdx.x % 2 ? odd : even;
  target[threadIdx.x / 2] = 2;  // fault: chosen_by_condition
}

__global__ void ping_pong(float* ping, float* pong, int steps) {
  for (int step = 0; step < steps; ++step) {
    float value = ping[threadIdx.x / 2];
    pong[threadIdx.x] = value + 1;  // fault: ping_pong
    __syncthreads();
    float* written = pong;
    pong = ping;
    ping = written;
  }
}

// Asynchronous copies

__global__ void async_source(const float* x, float* y) {
  __shared__ __align__(16) float tile[N];
  unsigned to = shared_address(tile + 4 * threadIdx.x);
  const float* from = x + 4 * threadIdx.x;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));  // fault: async_source
  asm volatile("cp.async.wait_all;" ::: "memory");
  y[threadIdx.x] = tile[4 * threadIdx.x];
}

__global__ void async_destination(const float* x, float* y) {
  __shared__ float tile[N];
  unsigned to = shared_address(tile + threadIdx.x + 1);
  const float* from = x + threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from));  // fault: async_destination
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x];
}

// Calls

__device__ __noinline__ void store(float* p, int i) {
  p[i] = 2;  // fault: callee
}

__global__ void callee(float* x, float* y) {
  store(x, threadIdx.x);
  store(y, threadIdx.x + 1);
}

__device__ __noinline__ float* row_of(float* matrix, int row) { return matrix + 8 * row; }

__global__ void returned_pointer(float* matrix) {
  row_of(matrix, threadIdx.x)[2] = 2;  // fault: returned_pointer
}

struct Span { float* data; int size; };

__device__ __noinline__ float last_of(Span span) {
  return span.data[span.size];  // fault: struct_by_value
}

__global__ void struct_by_value(float* x, float* y, int n) { *y = last_of({x, n}); }

__device__ __noinline__ void append(Span& span, float value) {
  span.data[span.size++] = value;  // fault: struct_by_reference
}

__global__ void struct_by_reference(float* y, int size) {
  Span span{y, size};
  append(span, 2);
  append(span, 3);
}

__device__ __noinline__ float tree_sum(const float* nodes, int node, int depth) {
  float value = nodes[node];  // fault: recursion
  if (depth == 0) return value;
  return value + tree_sum(nodes, 2 * node + 1, depth - 1) + tree_sum(nodes, 2 * node + 2, depth - 1);
}

__global__ void recursion(const float* nodes, float* y, int depth) { *y = tree_sum(nodes, 0, depth); }

__device__ __forceinline__ float item(const float* p, int i) {
  return p[i];  // fault: inlined
}

__device__ __forceinline__ float next_item(const float* p, int i) {
  return item(p, i + 1);  // calls: item
}

__global__ void inlined(const float* x, float* y) {
  y[threadIdx.x] = next_item(x, threadIdx.x);  // calls: next_item
}

// Inline PTX

__global__ void ptx_load(const float* x, float* y) {
  float value;
  asm("ld.global.nc.L1::no_allocate.f32 %0, [%1+4];" : "=f"(value) : "l"(x + threadIdx.x));  // fault: ptx_load
  y[threadIdx.x] = value;
}

__global__ void ptx_store(float* y) {
  asm volatile("st.wt.f32 [ %0 + -4 ], %1;" ::"l"(y + threadIdx.x), "f"(2.f));  // fault: ptx_store
}

// A macro, since compilers differ in the line that they give to a statement of several lines.
#define STORE_UP_TO                                                \
  "{ .reg .pred p; .reg .u64 address;\n"                           \
  "  setp.gt.u32 p, %1, %2; mad.wide.u32 address, %1, 4, %0;\n"    \
  "  @!p st.global.f32 [address], 2.0; }"

__global__ void ptx_predicated(float* y, int n) {
  asm volatile(STORE_UP_TO ::"l"(y), "r"(threadIdx.x), "r"(n));  // fault: ptx_predicated
}

// Pointers in structs and arrays

struct Batch { int size; const float* input; float* output; };

__global__ void struct_field(Batch batch) {
  batch.output[threadIdx.x + 1] = batch.input[threadIdx.x];  // fault: struct_field
}

struct Layer { const float* weights; int width; };
struct Network { Layer layers[4]; float* out; };

__global__ void pointers_in_struct(Network p) {
  const Layer& layer = p.layers[blockIdx.x];
  p.out[blockIdx.x] = layer.weights[layer.width - 1];  // fault: pointers_in_struct
}

struct Outputs { float* arrays[3]; };

// This struct is indexed where it lies, while the one above is first copied to local memory.
__global__ void grid_constant(const __grid_constant__ Outputs outputs) {
  outputs.arrays[blockIdx.x][threadIdx.x] = 2;  // fault: grid_constant
}

__global__ void local_pointers(float* a, float* b, float* c, int which) {
  float* targets[] = {a, b, c};
  targets[which][threadIdx.x + 1] = 2;  // fault: local_pointers
}

__global__ void local_array(float* y, int slot) {
  float history[16];
  for (int i = 0; i < 16; ++i) history[i] = y[i];
  *y = history[slot];  // fault: local_array
}

// Computed addresses

__global__ void gather_int32(const float* table, const int* indices, float* y) {
  y[threadIdx.x] = table[indices[threadIdx.x]];  // fault: gather_int32
}

__global__ void gather_int64(const float* table, const int64_t* indices, float* y) {
  y[threadIdx.x] = table[indices[threadIdx.x]];  // fault: gather_int64
}

__global__ void index_overflow(float* y, unsigned row, unsigned stride) {
  int i = row * stride;
  y[i] = 2;  // fault: index_overflow
}

__global__ void aligned_up(float* scratch) {
  float* aligned = reinterpret_cast<float*>((reinterpret_cast<uintptr_t>(scratch) + 15) & ~15ull);
  aligned[threadIdx.x] = 2;  // fault: aligned_up
}

// Variables

namespace stats { __device__ float totals[N]; }
__constant__ float taps[N] = {1, 2, 3};

__global__ void device_array() {
  stats::totals[threadIdx.x + 1] = 2;  // fault: device_array
}

__global__ void constant_array(float* y) {
  y[threadIdx.x] = taps[threadIdx.x + 1];  // fault: constant_array
}

// Tensor cores

__global__ void wmma_load(const half* a, const half* b, float* c) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> product;
  wmma::fill_fragment(product, 0);
  wmma::load_matrix_sync(left, a, 16);  // fault: wmma_load
  wmma::load_matrix_sync(right, b, 16);
  wmma::mma_sync(product, left, right, product);
  wmma::store_matrix_sync(c, product, 16, wmma::mem_row_major);
}

__global__ void wmma_store(float* c) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> product;
  wmma::fill_fragment(product, 2);
  wmma::store_matrix_sync(c, product, 16, wmma::mem_row_major);  // fault: wmma_store
}

#define LDMATRIX "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"

__global__ void ldmatrix(int* y) {
  __shared__ int4 rows[32];
  rows[threadIdx.x] = make_int4(1, 2, 3, 4);
  __syncwarp();
  int4 v;
  unsigned row = shared_address(rows + threadIdx.x + 1);
  asm volatile(LDMATRIX : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(row) : "memory");  // fault: ldmatrix
  y[threadIdx.x] = v.x + v.y + v.z + v.w;
}

// Other kinds of kernel

template <class T> __global__ void templated(const T* x, T* y) {
  y[threadIdx.x] = x[N - threadIdx.x];  // fault: templated
}

__global__ void then_assert(const float* x, float* y) {
  float value = x[threadIdx.x + 1];  // fault: then_assert
  assert(value == 1);
  y[threadIdx.x] = value;
}

// Four reads from one pointer share a check, and only the last thread's last read is bad.
__global__ void shared_window(float* y) {
  extern __shared__ float window[];
  window[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  const float* own = window + threadIdx.x;
  y[threadIdx.x] = own[0] + own[1] + own[2] + own[3];  // fault: shared_window
}

__global__ void wmma_shared(float* c) {
  extern __shared__ half staged_matrix[];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::load_matrix_sync(a, staged_matrix + 16, 16);  // fault: wmma_shared
  c[threadIdx.x] = a.x[0];
}

__global__ void wmma_misaligned(float* c) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 2);
  wmma::store_matrix_sync(c + 1, sums, 16, wmma::mem_row_major);  // fault: wmma_misaligned
}

__global__ void byte_atomic(unsigned char* flags) {
  unsigned char* flag = flags + threadIdx.x;
  size_t skew = reinterpret_cast<size_t>(flag) & 3;
  atomicOr(reinterpret_cast<unsigned*>(flag - skew), 2u << 8 * skew);  // fault: byte_atomic
}

// The bad read is in a short branch, which some threads skip.
__global__ void skipped_part(const float* x, float* y, int n) {
  float sum = x[threadIdx.x];
  if (threadIdx.x + 64 <= n) sum += x[threadIdx.x + 64];  // fault: skipped_part
  y[threadIdx.x] = sum;
}

// The bad write stands between a product and the sum that it is fused with.
__global__ void inside_fusion(const float* x, float* y) {
  __shared__ volatile float scratch[N];
  float product = x[threadIdx.x] * y[threadIdx.x];
  scratch[threadIdx.x + 1] = 0;  // fault: inside_fusion
  y[threadIdx.x] = product - scratch[threadIdx.x];
}
