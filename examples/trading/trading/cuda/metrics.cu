// Reduces each backtest window to its metrics, a block to a window.
#include <cmath>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "actions.cuh"

#ifndef MAX_STEPS
#error "MAX_STEPS must be defined: the length of the longest window"
#endif

constexpr int kThreads = 512, kItems = (MAX_STEPS + kThreads - 1) / kThreads;

// The fields of `Metrics` in results.py, in order.
enum { kReturn, kSharpe, kSortino, kDrawdown, kVar, kCvar,
       kTrades, kBuys, kSells, kHolds, kDistinct, kMetrics };

using Reduce = cub::BlockReduce<double, kThreads>;
using Scan = cub::BlockScan<double, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
using Sort = cub::BlockRadixSort<float, kThreads, kItems>;

__shared__ union {
  Reduce::TempStorage reduce;
  Scan::TempStorage scan;
  Sort::TempStorage sort;
} scratch;

struct Add { __device__ double operator()(double a, double b) const { return a + b; } };
struct Multiply { __device__ double operator()(double a, double b) const { return a * b; } };
struct Larger { __device__ double operator()(double a, double b) const { return fmax(a, b); } };

// Every thread gets the result.
template <class Combine>
__device__ double reduce(double value, Combine combine) {
  __shared__ double result;
  __syncthreads();
  value = Reduce(scratch.reduce).Reduce(value, combine);
  if (threadIdx.x == 0) result = value;
  __syncthreads();
  return result;
}

// What the threads before this one combine to.
template <class Combine>
__device__ double scan(double value, double first, Combine combine) {
  __syncthreads();
  Scan(scratch.scan).ExclusiveScan(value, value, first, combine);
  return value;
}

template <class Term>
__device__ double sum_over(int steps, Term term) {
  double sum = 0;
  for (int step = threadIdx.x; step < steps; step += kThreads) sum += term(step);
  return reduce(sum, Add{});
}

__device__ void put(double* metrics, int which, double value) {
  if (threadIdx.x == 0) metrics[which] = value;
}

__device__ void measure_ratios(const float* returns, int steps, double* metrics) {
  const auto squared = [](double x) { return x * x; };
  const double mean = sum_over(steps, [&](int t) { return returns[t]; }) / steps;
  const double spread = sum_over(steps, [&](int t) { return squared(returns[t] - mean); });
  const double losses = sum_over(steps, [&](int t) { return squared(fminf(returns[t], 0)); });
  put(metrics, kSharpe, spread > 0 ? mean / sqrt(spread / (steps - 1)) : 0);
  put(metrics, kSortino, losses > 0 ? mean / sqrt(losses / steps) : 0);
}

// A thread has consecutive steps. One scan gives its starting equity, and a second its peak.
__device__ void measure_equity(const float* returns, int steps, double* metrics) {
  const int first = threadIdx.x * kItems, end = min(first + kItems, steps);
  const auto factor = [&](int t) { return fmax(1.0 + returns[t], 0.0); };
  double growth = 1, highest = 0, drawdown = 0;
  for (int t = first; t < end; ++t) highest = fmax(highest, growth *= factor(t));

  double equity = scan(growth, 1, Multiply{});
  double peak = scan(equity * highest, 1, Larger{});
  for (int t = first; t < end; ++t) {
    peak = fmax(peak, equity *= factor(t));
    drawdown = fmax(drawdown, 1 - equity / peak);
  }
  put(metrics, kReturn, reduce(growth, Multiply{}) - 1);
  put(metrics, kDrawdown, reduce(drawdown, Larger{}));
}

__device__ void measure_tail(const float* returns, int steps, double* metrics) {
  const int first = threadIdx.x * kItems, tail = (steps + 19) / 20;
  float sorted[kItems];
  for (int i = 0; i < kItems; ++i) sorted[i] = first + i < steps ? returns[first + i] : INFINITY;
  __syncthreads();
  Sort(scratch.sort).Sort(sorted);

  double sum = 0, best = -INFINITY;
  for (int i = 0; i < kItems; ++i)
    if (first + i < tail) sum += sorted[i], best = sorted[i];
  put(metrics, kVar, -reduce(best, Larger{}));
  put(metrics, kCvar, -reduce(sum, Add{}) / tail);
}

__device__ void count_actions(const Action* actions, const float* exposures, int steps,
                              double* metrics) {
  const auto before = [&](int t) { return t ? exposures[t - 1] : 0; };
  const auto order = [&](int t) { return wanted_exposure(actions[t]) - before(t); };
  put(metrics, kTrades, sum_over(steps, [&](int t) { return exposures[t] != before(t); }));
  put(metrics, kBuys, sum_over(steps, [&](int t) { return order(t) > 0; }));
  put(metrics, kSells, sum_over(steps, [&](int t) { return order(t) < 0; }));
  put(metrics, kHolds, sum_over(steps, [&](int t) { return order(t) == 0; }));

  unsigned seen = 0, distinct = 0;
  for (int t = threadIdx.x; t < steps; t += kThreads) seen |= 1u << actions[t];
  for (int action = 0; action < 2 * kLevels; ++action)
    distinct += __syncthreads_or(seen >> action & 1) != 0;
  put(metrics, kDistinct, distinct);
}

// Without the 1, the compiler aims for two blocks and 64 registers, and now and then spills.
extern "C" __global__ void __launch_bounds__(kThreads, 1)
measure(const float* returns, const Action* actions, const float* exposures, int steps,
        double (*metrics)[kMetrics]) {
  const int first = blockIdx.x * steps;
  measure_ratios(returns + first, steps, metrics[blockIdx.x]);
  measure_equity(returns + first, steps, metrics[blockIdx.x]);
  measure_tail(returns + first, steps, metrics[blockIdx.x]);
  count_actions(actions + first, exposures + first, steps, metrics[blockIdx.x]);
}
