// What every collector does: a warp plays a whole episode, and records it.
#pragma once
#include "assignment.cuh"
#include "market.cuh"
#include "network.cuh"

// An episode has `steps + 1` rows of `states`, and `steps` of each of the others.
struct Episodes {
  State* states;
  Action* actions;
  float* rewards;
};

// Makes a pass of the network for each step, after which `choose(step)` gives every lane the
// action. It leaves the episode's last state in the network's activations.
template <bool kNoisy, class Choose>
__device__ void play(const Market& market, int start, int steps, Assignment assignment,
                     Network<kNoisy>& network, const Episodes& episodes, Choose choose) {
  const int first = assignment.episode * steps;
  Account account = Account::opened(market.volatility);
  for (int step = 0;; ++step) {
    market.observe(start + step, account, network.activations());
    if (assignment.active)
      for (int i = lane(); i < STATE_DIM; i += kLanes)
        episodes.states[first + assignment.episode + step][i] = network.activations()[i];
    if (step == steps) break;

    network.evaluate();
    const Action action = choose(step);
    __syncwarp();  // the next state overwrites the head
    const float reward = market.execute(start + step, action, account).reward;
    if (assignment.active && lane() == 0)
      episodes.actions[first + step] = action, episodes.rewards[first + step] = reward;
  }
  __syncwarp();  // the other lanes may now read the rewards
}
