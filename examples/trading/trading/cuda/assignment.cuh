// Which episode a warp plays.
#pragma once
#include "shapes.cuh"

// The last block's spare warps must still load tiles and multiply. They shadow the last episode,
// and write nothing.
struct Assignment {
  int episode;
  bool active;

  __device__ explicit Assignment(int episodes) {
    const int index = blockIdx.x * WARPS + warp();
    episode = min(index, episodes - 1);
    active = index < episodes;
  }
};
