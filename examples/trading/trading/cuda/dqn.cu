// DQN's kernels: dueling streams, C51 expectations, exploration and n-step returns.
// A whole warp calls each device function, and every lane gets the result.
#include <cmath>

#include "backtest.cuh"
#include "episode.cuh"

#ifndef ATOMS
#error "ATOMS must be defined: the number of returns in a C51 distribution"
#endif
#ifndef VALUE_LIMIT
#error "VALUE_LIMIT must be defined: the return of the last atom"
#endif

static_assert(NOISY && ATOMS >= 2);
static_assert(HEAD_DIM == (1 + kChoices) * ATOMS, "the value and each choice have a row of atoms");

// An episode has one start, one vector of noise, and draws for each step.
struct Randomness {
  const int* starts;
  const Noise* noise;
  const Draws* draws;
  float epsilon;
};

// An episode has a row of each array for each step. `values` may be null.
struct Estimates {
  float* returns;
  float (*values)[kChoices];
  int n_step;
  float discount;
};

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
  return action_of(level, order_type);
}

__device__ Action best_action(const bf16* head) { return decide(head, nullptr, 0, nullptr); }

__device__ inline void sum_n_steps(int episode, int steps, const float* rewards,
                                   const Estimates& estimates) {
  const int first = episode * steps;
#pragma unroll 1
  for (int step = lane(); step < steps; step += kLanes) {
    float sum = 0;
#pragma unroll 1
    for (int k = min(estimates.n_step, steps - step) - 1; k >= 0; --k)
      sum = rewards[first + step + k] + estimates.discount * sum;
    estimates.returns[first + step] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocks)
collect(const Weights* weights, Market market, int count, int steps, Randomness randomness,
        Episodes episodes, Estimates estimates) {
  const Assignment assignment(count);
  const int episode = assignment.episode;
  Network<true> network(*weights, randomness.noise[episode], steps);
  play(market, randomness.starts[episode], steps, assignment, network, episodes, [&](int step) {
    const int index = episode * steps + step;
    float* values = estimates.values && assignment.active ? estimates.values[index] : nullptr;
    return decide(network.activations(), randomness.draws[index], randomness.epsilon, values);
  });
  if (assignment.active) sum_n_steps(episode, steps, episodes.rewards, estimates);
}

// For rewards that have changed since they were collected.
extern "C" __global__ void reestimate(int count, int steps, const float* rewards,
                                      Estimates estimates) {
  const auto [episode, active] = Assignment(count);
  if (active) sum_n_steps(episode, steps, rewards, estimates);
}
