// Streams the layers' rows through shared memory, two tiles ahead of their use.
#pragma once
#include "workspace.cuh"

struct Span {
  int first, count;
};

template <int kIndex = 0>
__device__ Span span_of(int tile) {
  constexpr Layer shape = layer(kIndex);
  constexpr int tiles = divide_up(shape.outputs, kTileRows);
  if constexpr (kIndex + 1 < kLayers)
    if (tile >= tiles) return span_of<kIndex + 1>(tile - tiles);
  const int row = tile * kTileRows, rows = min(kTileRows, shape.outputs - row);
  return {shape.first_weight + row * shape.row(), rows * shape.row()};
}

constexpr int kTilesPerPass = 2 * divide_up(HIDDEN, kTileRows) + divide_up(HEAD_DIM, kTileRows);

class TileStream {
 public:
  // Every pass must be made, since a block may not end with a copy in flight.
  __device__ TileStream(const bf16* weights, int passes)
      : weights_(weights), total_(passes * kTilesPerPass) {
    for (Channel& channel : workspace->tile_channels) channel.open();
    __syncthreads();
    for (int tile = 0; tile < kSlots; ++tile) fetch(tile);
  }

  // Like release(), it is also a barrier for the block.
  __device__ const bf16* acquire() {
    __syncthreads();
    workspace->tile_channels[next_ % kSlots].wait(next_ / kSlots);
    return workspace->tiles[next_ % kSlots];
  }

  __device__ void release() {
    __syncthreads();
    fetch(next_++ + kSlots);
  }

 private:
  __device__ void fetch(unsigned tile) {
    if (tile >= total_) return;
    const Span span = span_of(tile % kTilesPerPass);
    const int slot = tile % kSlots;
    workspace->tile_channels[slot].start(workspace->tiles[slot], weights_ + span.first, span.count);
  }

  const bf16* weights_;
  unsigned total_, next_ = 0;
};
