// Every size, from the defines. None has a default: a guess would misread the trainer's arrays.
#pragma once
#include <cuda_bf16.h>

#include "actions.cuh"

#if __CUDA_ARCH__ < 800
#error "bfloat16 on the tensor cores takes a GPU of sm_80 or later"
#endif
#ifndef STATE_DIM
#error "STATE_DIM must be defined: the width of a state"
#endif
#ifndef MARKET_DIM
#error "MARKET_DIM must be defined: the number of market features"
#endif
#ifndef PORTFOLIO_DIM
#error "PORTFOLIO_DIM must be defined: the number of portfolio features"
#endif
#ifndef FLOW_DIM
#error "FLOW_DIM must be defined: the number of order-flow features, or 0"
#endif
#ifndef HIDDEN
#error "HIDDEN must be defined: the width of the hidden layers"
#endif
#ifndef HEAD_DIM
#error "HEAD_DIM must be defined: the width of the last layer"
#endif
#ifndef NOISY
#error "NOISY must be defined: 1 if each weight has a scale for its noise, or else 0"
#endif
#ifndef BRANCHES
#error "BRANCHES must be defined: 1, or 2 to choose the order type as well"
#endif
#ifndef WARPS
#error "WARPS must be defined: a block's warps, each of which plays one episode"
#endif
#ifndef SHARED_KIB
#error "SHARED_KIB must be defined: the dynamic shared memory that a block is launched with"
#endif

using bf16 = __nv_bfloat16;

__device__ constexpr int divide_up(int count, int by) { return (count + by - 1) / by; }
__device__ constexpr int larger(int a, int b) { return a > b ? a : b; }
__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

constexpr int kLanes = 32;
constexpr int kFragment = 16;  // a side of the tensor cores' product
constexpr int kThreads = WARPS * kLanes;
// The blocks that may share a multiprocessor: as many as the largest shared memory holds, but no
// more than leave each thread 64 registers.
constexpr int kBlocks = smaller(227 / SHARED_KIB, 1024 / kThreads);

constexpr int kOrderTypes = BRANCHES == 2 ? 2 : 0;
constexpr int kChoices = kLevels + kOrderTypes;

static_assert(PORTFOLIO_DIM == 3, "the portfolio features are exposure, Sharpe ratio and drawdown");
static_assert(STATE_DIM == 8 * divide_up(MARKET_DIM + PORTFOLIO_DIM + FLOW_DIM, 8),
              "STATE_DIM must be the sum of the features, padded to a multiple of 8");
static_assert(HIDDEN > 0 && HIDDEN % kFragment == 0, "HIDDEN must be a multiple of 16");
static_assert(BRANCHES == 1 || BRANCHES == 2);

// Added to rows that the tensor cores read, so that those start in different banks.
constexpr int kSkew = 8;

// A weight or a bias has a mean, and in a noisy network also a scale.
constexpr int kMean = 0, kScale = 1, kParts = 1 + NOISY;

// Where a layer lies in the weights, the biases and the noise. layout.py has the same layout.
struct Layer {
  int inputs, outputs, first_weight, first_bias, first_noise;

  __device__ constexpr int depth() const { return kFragment * divide_up(inputs, kFragment); }
  // An output's means, then any scales.
  __device__ constexpr int row() const { return kParts * depth() + kSkew; }

  __device__ constexpr Layer followed_by(int width) const {
    return {outputs, width, first_weight + outputs * row(), first_bias + kParts * outputs,
            first_noise + inputs + outputs};
  }
};

constexpr int kLayers = 3;

// layer(kLayers) marks where the last one ends.
__device__ constexpr Layer layer(int index) {
  if (index == 0) return {STATE_DIM, HIDDEN, 0, 0, 0};
  return layer(index - 1).followed_by(index == kLayers - 1 ? HEAD_DIM : HIDDEN);
}

constexpr int kFirstBias = layer(kLayers).first_weight, kBiases = layer(kLayers).first_bias;

// The kernels take pointers to these, so cukiln checks each array's last axis at launch.
using Weights = bf16[kFirstBias + kBiases];
using Noise = bf16[layer(kLayers).first_noise];
using State = bf16[STATE_DIM];
using Draws = float[BRANCHES];  // a uniform number for each branch
using MarketRow = float[MARKET_DIM];
using FlowRow = float[larger(FLOW_DIM, 1)];

__device__ inline int lane() { return threadIdx.x % kLanes; }
__device__ inline int warp() { return threadIdx.x / kLanes; }
