// A block's shared memory. The tiles of weights take all that the rest leaves of SHARED_KIB.
#pragma once
#include "copy.cuh"

constexpr int kSlots = 2;  // the tiles that are in shared memory at once
constexpr int kMaxDepth = larger(layer(0).depth(), HIDDEN);
constexpr int kPooled = kFragment * divide_up(WARPS, kFragment);  // episodes, in whole fragments

template <int kRows>
struct Workspace {
  alignas(128) bf16 tiles[kSlots][kRows * larger(layer(0).row(), layer(1).row())];
  alignas(32) bf16 inputs[kParts][kPooled][kMaxDepth + kSkew];
  alignas(32) float products[kParts][kPooled][kRows + 4];
  alignas(16) bf16 biases[kBiases];
  Channel tile_channels[kSlots], bias_channel;
  bf16 activations[WARPS][larger(kMaxDepth, HEAD_DIM)];
};

template <int kRows>
constexpr bool kFits = sizeof(Workspace<kRows>) <= SHARED_KIB * 1024;

static_assert(kFits<kFragment>, "the network does not fit a block's shared memory");

// Larger tiles mean fewer barriers, and more warps at work between them.
template <int kRows = kFragment>
__device__ constexpr int most_tile_rows() {
  if constexpr (kRows < larger(HIDDEN, HEAD_DIM) && kFits<kRows + kFragment>)
    return most_tile_rows<kRows + kFragment>();
  else
    return kRows;
}

constexpr int kTileRows = most_tile_rows();

extern __shared__ Workspace<kTileRows> workspace[];
