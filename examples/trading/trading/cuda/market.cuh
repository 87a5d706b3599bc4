// What the agent sees, and what its orders earn. Training and evaluation both use this code, so
// the two cannot drift apart.
#pragma once
#include "account.cuh"
#include "shapes.cuh"

struct Market {
  const MarketRow* features;
  const FlowRow* flow;
  const float4* moves;
  float volatility, spread, fee;

  // Called by a whole warp.
  __device__ void observe(int bar, const Account& account, bf16* state) const {
    constexpr int kFirstFlow = MARKET_DIM + PORTFOLIO_DIM;
    for (int i = lane(); i < STATE_DIM; i += kLanes) {
      float item = 0;
      if (i < MARKET_DIM) item = features[bar][i];
      else if (i == MARKET_DIM) item = account.exposure;
      else if (i == MARKET_DIM + 1) item = account.mean / account.deviation(volatility);
      else if (i == MARKET_DIM + 2) item = account.drawdown();
      else if (i < kFirstFlow + FLOW_DIM) item = flow[bar][i - kFirstFlow];
      state[i] = item;
    }
  }

  __device__ Outcome execute(int bar, Action action, Account& account) const {
    return account.step(action, moves[bar], {volatility, spread, fee});
  }
};
