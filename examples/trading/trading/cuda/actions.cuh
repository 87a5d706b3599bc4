// An action is one byte: an exposure level, and whether it is sought by a limit order.
#pragma once

using Action = unsigned char;

constexpr int kLevels = 5;

__device__ inline Action action_of(int level, int order_type) {
  return level + kLevels * order_type;
}
__device__ inline float wanted_exposure(Action action) { return 0.5f * (action % kLevels) - 1; }
__device__ inline bool is_limit_order(Action action) { return action >= kLevels; }
