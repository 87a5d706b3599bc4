// PPO's kernels: sampling from the policy, and generalised advantage estimation (GAE).
// A whole warp calls each device function, and every lane gets the result.
#include <cmath>

#include "backtest.cuh"
#include "episode.cuh"

static_assert(HEAD_DIM == 1 + kChoices, "the head has the state's value, and each choice's logit");

// An episode has one start, and draws for each step.
struct Randomness {
  const int* starts;
  const Draws* draws;
};

// An episode has `steps + 1` values, and `steps` of each of the other two.
struct Estimates {
  float* log_probabilities;
  float* values;
  float* advantages;
  float discount, gae_lambda;
};

template <int kCount>
__device__ int likeliest(const bf16* logits) {
  int best = 0;
  for (int choice = 1; choice < kCount; ++choice)
    if (logits[choice] > logits[best]) best = choice;
  return best;
}

__device__ Action best_action(const bf16* head) {
  const bf16* logits = head + 1;
  return action_of(likeliest<kLevels>(logits), likeliest<kOrderTypes>(logits + kLevels));
}

// Samples one branch's softmax, and adds the choice's share to `log_probability`.
template <int kCount>
__device__ int sample(const bf16* logits, float draw, float& log_probability) {
  const float top = logits[likeliest<kCount>(logits)];
  float ends[kCount], mass = 0;
#pragma unroll
  for (int choice = 0; choice < kCount; ++choice)
    ends[choice] = mass += __expf(float(logits[choice]) - top);
  int chosen = 0;
#pragma unroll
  for (int choice = 0; choice + 1 < kCount; ++choice) chosen += ends[choice] <= draw * mass;
  log_probability += float(logits[chosen]) - top - __logf(mass);
  return chosen;
}

// Each advantage depends on the next. So the warp goes backwards by 32 steps at a time, and sums
// those with a scan.
__device__ inline void estimate_advantages(int episode, int steps, const float* all_rewards,
                                           const Estimates& estimates) {
  const float* rewards = all_rewards + episode * steps;
  const float* values = estimates.values + episode * (steps + 1);
  const float decay = estimates.discount * estimates.gae_lambda;
  float following = 0;  // the advantage of the step after these 32
#pragma unroll 1
  for (int last = steps - 1; last >= 0; last -= kLanes) {
    const int step = last - lane();
    float sum = step < 0 ? 0 : rewards[step] + estimates.discount * values[step + 1] - values[step];
    if (lane() == 0) sum += decay * following;
    float factor = decay;
    for (int distance = 1; distance < kLanes; distance *= 2, factor *= factor) {
      const float later = __shfl_up_sync(~0u, sum, distance);
      if (lane() >= distance) sum += factor * later;
    }
    if (step >= 0) estimates.advantages[episode * steps + step] = sum;
    following = __shfl_sync(~0u, sum, kLanes - 1);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocks)
collect(const Weights* weights, Market market, int count, int steps, Randomness randomness,
        Episodes episodes, Estimates estimates) {
  const Assignment assignment(count);
  const int episode = assignment.episode;
  const bool records = assignment.active && lane() == 0;
  Network<false> network(*weights, nullptr, steps + 1);
  const bf16 *value = network.activations(), *logits = value + 1;
  float* values = estimates.values + episode * (steps + 1);

  play(market, randomness.starts[episode], steps, assignment, network, episodes, [&](int step) {
    const int index = episode * steps + step;
    const float* draws = randomness.draws[index];
    float log_probability = 0;
    int level = sample<kLevels>(logits, draws[0], log_probability), order_type = 0;
    if constexpr (kOrderTypes > 0)
      order_type = sample<kOrderTypes>(logits + kLevels, draws[1], log_probability);
    if (records) estimates.log_probabilities[index] = log_probability, values[step] = *value;
    return action_of(level, order_type);
  });

  network.evaluate();  // an episode is only cut short, so its last state has a value too
  if (records) values[steps] = *value;
  __syncwarp();
  if (assignment.active) estimate_advantages(episode, steps, episodes.rewards, estimates);
}

// For rewards that have changed since they were collected.
extern "C" __global__ void reestimate(int count, int steps, const float* rewards,
                                      Estimates estimates) {
  const auto [episode, active] = Assignment(count);
  if (active) estimate_advantages(episode, steps, rewards, estimates);
}
