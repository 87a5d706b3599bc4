// From the head's outputs to an action: dueling streams, C51 expectations and exploration.
// A whole warp calls each function, and every lane gets the result.
#pragma once
#include <cmath>

#include "shapes.cuh"

template <class Combine>
__device__ float across_lanes(float value, Combine combine) {
  for (int distance = kLanes / 2; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

constexpr int kAtomsPerLane = divide_up(ATOMS, kLanes);

// The mean return of the softmax of the logits. A lane holds every 32nd, and -inf past the end.
__device__ inline float expectation(const float (&logits)[kAtomsPerLane]) {
  constexpr float kSpacing = 2.f * VALUE_LIMIT / (ATOMS - 1);
  float top = -INFINITY, mass = 0, moment = 0;
  for (float logit : logits) top = fmaxf(top, logit);
  top = across_lanes(top, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
  for (int k = 0; k < kAtomsPerLane; ++k) {
    const float weight = __expf(logits[k] - top);
    mass += weight;
    moment += weight * ((k * kLanes + lane()) * kSpacing - VALUE_LIMIT);
  }
  const auto add = [](float a, float b) { return a + b; };
  return across_lanes(moment, add) / across_lanes(mass, add);
}

// The best of one branch's choices. Their Q-values go to `values`, unless that is null.
template <int kFirst, int kCount>
__device__ int best_choice(const bf16* head, float* values) {
  const auto output = [&](int row, int k) {
    const int atom = k * kLanes + lane();
    return atom < ATOMS ? float(head[row * ATOMS + atom]) : row ? 0 : -INFINITY;
  };
  float baseline[kAtomsPerLane];
#pragma unroll
  for (int k = 0; k < kAtomsPerLane; ++k) {
    float advantages = 0;
    for (int choice = 0; choice < kCount; ++choice) advantages += output(1 + kFirst + choice, k);
    baseline[k] = output(0, k) - advantages * (1.f / kCount);
  }

  int best = 0;
  float best_value = -INFINITY;
#pragma unroll 1
  for (int choice = 0; choice < kCount; ++choice) {
    float logits[kAtomsPerLane];
#pragma unroll
    for (int k = 0; k < kAtomsPerLane; ++k)
      logits[k] = baseline[k] + output(1 + kFirst + choice, k);
    const float value = expectation(logits);
    if (values && lane() == 0) values[kFirst + choice] = value;
    if (value > best_value) best = choice, best_value = value;
  }
  return best;
}

// `draws` has a uniform number for each branch, or is null for no exploration.
__device__ inline Action decide(const bf16* head, const float* draws, float epsilon,
                                float* values) {
  const auto explore = [&](int branch, int count, int best) {
    if (!draws || draws[branch] >= epsilon) return best;
    return min(int(draws[branch] / epsilon * count), count - 1);
  };
  const int level = explore(0, kLevels, best_choice<0, kLevels>(head, values));
  int order_type = 0;
  if constexpr (kOrderTypes > 0)
    order_type = explore(1, kOrderTypes, best_choice<kLevels, kOrderTypes>(head, values));
  __syncwarp();  // the caller may now overwrite the head
  return action_of(level, order_type);
}
