#pragma once

// A chunk's matrices as 16 x 16 tiles in the registers of a warp.
//
// A lane holds four pairs of neighbours in a row. Pair i lies in row lane / 4 + 8 × (i % 2), from
// column 2 × (lane % 4) + 8 × (i / 2) on.

#include "backends/cuda/delta/head.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda::delta {

inline constexpr int kTile = 16;
inline constexpr int kTokenTiles = kDeltaChunk / kTile;
inline constexpr int kKeyTiles = kDeltaHead / kTile;
inline constexpr int kRowPacks = kDeltaHead / kPackWidth;

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int pair_row(int pair) { return lane_index() / 4 + 8 * (pair % 2); }
__device__ inline int pair_column(int pair) { return 2 * (lane_index() % 4) + 8 * (pair / 2); }

/// A tile of 16-bit values.
struct Operand {
  uint32_t pairs[4];
};

/// The same as the B operand of an MMA, which takes pairs 0, 2, 1 and 3 in that order.
struct RightOperand {
  uint32_t pairs[4];
};

/// A tile of float32 values.
struct Sums {
  float values[8] = {};

  __device__ float2 pair(int i) const { return {values[2 * i], values[2 * i + 1]}; }

  __device__ void set_pair(int i, float2 pair) {
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }

  /// Adds a × bᵀ.
  template <class T>
  __device__ void add_mma(const Operand& a, RightOperand b) {
    mma<T>(values, a.pairs, b.pairs[0], b.pairs[1]);
    mma<T>(values + 4, a.pairs, b.pairs[2], b.pairs[3]);
  }

  template <class T>
  __device__ Operand rounded() const {
    Operand result;
#pragma unroll
    for (int i = 0; i < 4; ++i) result.pairs[i] = pack<T>(values[2 * i], values[2 * i + 1]);
    return result;
  }

  /// With each column multiplied by one of `factors`.
  __device__ Sums scaled_by(const float* factors) const {
    Sums result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 factor = *reinterpret_cast<const float2*>(factors + pair_column(i));
      result.set_pair(i, {values[2 * i] * factor.x, values[2 * i + 1] * factor.y});
    }
    return result;
  }
};

/// The address that this lane gives to load a tile of `rows`, which are in shared memory. The
/// tile's quarters come by columns, or else by rows.
__device__ inline uint32_t tile_address(const ChunkRows& rows, int token_tile, int key_tile,
                                        bool by_columns) {
  const int quarter = lane_index() / 8;
  const int token = lane_index() % 8 + 8 * (by_columns ? quarter % 2 : quarter / 2);
  return shared_address(&rows) + token_tile * ChunkRows::offset(kTile, 0) +
         ChunkRows::offset(token, 2 * key_tile + (by_columns ? quarter / 2 : quarter % 2));
}

/// `load_left` and `load_right` give a tile with a token to a row.
__device__ inline Operand load_left(const ChunkRows& rows, int token_tile, int key_tile) {
  Operand tile;
  load_matrices(tile.pairs, tile_address(rows, token_tile, key_tile, true));
  return tile;
}

__device__ inline RightOperand load_right(const ChunkRows& rows, int token_tile, int key_tile) {
  RightOperand tile;
  load_matrices(tile.pairs, tile_address(rows, token_tile, key_tile, false));
  return tile;
}

/// Gives a tile with a token to a column.
__device__ inline RightOperand load_transposed(const ChunkRows& rows, int token_tile,
                                               int key_tile) {
  RightOperand tile;
  load_matrices_transposed(tile.pairs, tile_address(rows, token_tile, key_tile, true));
  return tile;
}

/// One element of a pack, in a single instruction.
template <class T, int kWidth>
__device__ float element(const Pack<T, kWidth>& values, int index) {
  const float2 pair = unpack<T>(values.words[index / 2]);
  return index % 2 == 0 ? pair.x : pair.y;
}

/// The factor of the output's RMS norm. The fast kernels leave out the queries' 1 /
/// sqrt(kDeltaHead).
__device__ inline float output_scale(const DeltaLayer& layer, float squares) {
  return rsqrtf(squares / kDeltaHead + kDeltaHead * layer.norm_epsilon);
}

/// The sum of `value` over this lane and those below it.
template <class T>
__device__ T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

/// Numbers the chunks of a launch's sequences in order. A whole warp makes and uses it.
class ChunkNumbers {
 public:
  __device__ explicit ChunkNumbers(const DeltaParams& p) {
    const int32_t* starts = p.batch.query_starts + p.first_sequence + lane_index();
    count_ = lane_index() < p.sequences ? ceil_div(starts[1] - starts[0], kDeltaChunk) : 0;
    end_ = running_sum(count_);
  }

  /// Both count sequences from the launch's first. Past the last chunk, the sequence is kWarpSize.
  __device__ int first_of(int sequence) const {
    return __shfl_sync(kAllLanes, end_ - count_, sequence);
  }
  __device__ int sequence_of(int chunk) const {
    return __popc(__ballot_sync(kAllLanes, end_ <= chunk));
  }

 private:
  int count_;
  int end_;
};

}  // namespace foveal::cuda::delta
