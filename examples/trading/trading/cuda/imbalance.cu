// The order-flow imbalance of each bar, at each level of the order book. rules.md defines it.
#include <cstdint>

constexpr int kBookLevels = 10, kLanes = 32;

// One level, as a Databento message has it. An empty one has the largest price, and a size of 0.
struct Level {
  int64_t bid_price, ask_price;
  uint32_t bid_size, ask_size, bid_orders, ask_orders;
};

// One side of a level, ranked so that a better price is greater, and no price is the least.
struct Quote {
  int64_t rank, size;

  __device__ Quote(int64_t price, uint32_t size, int side)
      : rank(price == INT64_MAX ? INT64_MIN : side * price), size(price == INT64_MAX ? 0 : size) {}
};

__device__ inline int64_t inflow(Quote before, Quote after) {
  const int64_t added = after.rank >= before.rank ? after.size : 0;
  const int64_t removed = after.rank <= before.rank ? before.size : 0;
  return added - removed;
}

// Bar `b` has the changes from books[bounds[b]] to books[bounds[b + 1]]. A block takes a bar, and a
// warp one of its levels. The sums are integers, so their order does not matter.
extern "C" __global__ void imbalance(const Level (*books)[kBookLevels], const int64_t* bounds,
                                     int64_t (*sums)[kBookLevels]) {
  const int bar = blockIdx.x, level = threadIdx.y;
  int64_t sum = 0;
  for (int64_t i = bounds[bar] + threadIdx.x; i < bounds[bar + 1]; i += kLanes) {
    const Level before = books[i][level], after = books[i + 1][level];
    sum += inflow({before.bid_price, before.bid_size, 1}, {after.bid_price, after.bid_size, 1});
    sum -= inflow({before.ask_price, before.ask_size, -1}, {after.ask_price, after.ask_size, -1});
  }
  for (int distance = kLanes / 2; distance; distance /= 2)
    sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x == 0) sums[bar][level] = sum;
}
