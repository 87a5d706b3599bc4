// The network's forward pass.
//
// A warp owns one episode's activations and noise. For each tile of weights the block's warps pool
// their inputs into products on the tensor cores, so a tile is read once for all of them.
#pragma once
#include <mma.h>

#include "tiles.cuh"

// All threads of a block construct it, and then call evaluate() `passes` times. `noise` is null
// unless kNoisy.
template <bool kNoisy>
class Network {
 public:
  __device__ Network(const Weights& weights, const bf16* noise, int passes)
      : stream_(weights, passes), noise_(noise) {
    Channel& channel = workspace->bias_channel;
    channel.open();
    __syncthreads();
    channel.start(workspace->biases, weights + kFirstBias, kBiases);
    __syncthreads();
    channel.wait(0);
  }

  // This warp's state before evaluate(), and its head's outputs after.
  __device__ bf16* activations() const { return workspace->activations[warp()]; }

  __device__ void evaluate() {
    apply<0>();
    apply<1>();
    apply<2>();
    __syncwarp();
  }

 private:
  template <int kIndex>
  __device__ void apply() {
    constexpr Layer shape = layer(kIndex);
    pool_inputs(shape);
#pragma unroll 1
    for (int first = 0; first < shape.outputs; first += kTileRows) {
      const int rows = min(kTileRows, shape.outputs - first);
      multiply(shape, stream_.acquire(), rows);
      stream_.release();
      finish(shape, first, rows, kIndex + 1 < kLayers);
    }
  }

  __device__ void pool_inputs(Layer shape) {
    __syncwarp();
    for (int i = lane(); i < shape.depth(); i += kLanes) {
      const bool real = i < shape.inputs;
      const bf16 x = real ? activations()[i] : bf16(0.f);
      workspace->inputs[kMean][warp()][i] = x;
      if constexpr (kNoisy)
        workspace->inputs[kScale][warp()][i] = real ? x * noise_[shape.first_noise + i] : x;
    }
  }

  // The warps share out the tile's products. Each is of 16 episodes and 16 rows' means or scales.
  __device__ void multiply(Layer shape, const bf16* tile, int rows) {
    constexpr int kUsedParts = 1 + kNoisy, kPerFragment = kUsedParts * kPooled / kFragment;
#pragma unroll 1
    for (int task = warp(); task / kPerFragment * kFragment < rows; task += WARPS)
      multiply_fragment(shape, tile, task % kUsedParts,
                        task % kPerFragment / kUsedParts * kFragment,
                        task / kPerFragment * kFragment);
  }

  // Rows past the tile's end, and episodes past the block's, give products that nobody reads.
  __device__ void multiply_fragment(Layer shape, const bf16* tile, int part, int episode, int row) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, kFragment, kFragment, kFragment, bf16, row_major> inputs;
    fragment<matrix_b, kFragment, kFragment, kFragment, bf16, col_major> weights;
    fragment<accumulator, kFragment, kFragment, kFragment, float> sums;
    fill_fragment(sums, 0.f);
#pragma unroll 2
    for (int i = 0; i < shape.depth(); i += kFragment) {
      load_matrix_sync(inputs, &workspace->inputs[part][episode][i], kMaxDepth + kSkew);
      load_matrix_sync(weights, tile + row * shape.row() + part * shape.depth() + i, shape.row());
      mma_sync(sums, inputs, weights, sums);
    }
    store_matrix_sync(&workspace->products[part][episode][row], sums, kTileRows + 4, mem_row_major);
  }

  __device__ void finish(Layer shape, int first, int rows, bool rectify) {
#pragma unroll 1
    for (int row = lane(); row < rows; row += kLanes) {
      const int output = first + row;
      const auto sum = [&](int part) {
        const bf16 bias = workspace->biases[shape.first_bias + part * shape.outputs + output];
        return workspace->products[part][warp()][row] + float(bias);
      };
      float y = sum(kMean);
      if constexpr (kNoisy)
        y += float(noise_[shape.first_noise + shape.inputs + output]) * sum(kScale);
      activations()[output] = rectify && y < 0 ? 0 : y;
    }
  }

  TileStream stream_;
  const bf16* noise_;
};
