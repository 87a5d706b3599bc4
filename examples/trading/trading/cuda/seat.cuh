// Which episode a warp plays.
#pragma once
#include "shapes.cuh"

// The last block's spare warps must still load tiles and multiply. They shadow the last episode,
// and write nothing.
struct Seat {
  int episode;
  bool taken;

  __device__ explicit Seat(int episodes) {
    const int index = blockIdx.x * kTeam + warp();
    episode = min(index, episodes - 1);
    taken = index < episodes;
  }
};
