// A backtest's step, as three kernels that a graph repeats. Each has a warp to a window.
#pragma once
#include "assignment.cuh"
#include "market.cuh"
#include "network.cuh"

// Each algorithm defines this. A whole warp calls it, and every lane gets the result.
__device__ Action best_action(const bf16* head);

// A window has one of each of the first three, and `steps` of each of the next three.
struct Windows {
  const int* starts;
  Account* accounts;
  State* states;
  Action* actions;
  float* exposures;
  float* returns;
  int count, steps;
};

extern "C" __global__ void open_accounts(Market market, Windows windows) {
  const auto [window, active] = Assignment(windows.count);
  if (active && lane() == 0) windows.accounts[window] = Account::opened(market.volatility);
}

extern "C" __global__ void gather(Market market, Windows windows, int step) {
  const auto [window, active] = Assignment(windows.count);
  if (active)
    market.observe(windows.starts[window] + step, windows.accounts[window], windows.states[window]);
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocks)
forward(const Weights* weights, Windows windows, int step) {
  const auto [window, active] = Assignment(windows.count);
  Network<false> network(*weights, nullptr, 1);
  for (int i = lane(); i < STATE_DIM; i += kLanes)
    network.activations()[i] = windows.states[window][i];
  network.evaluate();
  const Action action = best_action(network.activations());
  if (active && lane() == 0) windows.actions[window * windows.steps + step] = action;
}

extern "C" __global__ void trade(Market market, Windows windows, int step) {
  const auto [window, active] = Assignment(windows.count);
  if (!active || lane() != 0) return;
  const int index = window * windows.steps + step, bar = windows.starts[window] + step;
  Account& account = windows.accounts[window];
  windows.returns[index] = market.execute(bar, windows.actions[index], account).gain;
  windows.exposures[index] = account.exposure;
}
