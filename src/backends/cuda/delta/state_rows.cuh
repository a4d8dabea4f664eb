#pragma once

#include "backends/cuda/delta/tiles.cuh"

namespace foveal::cuda::delta {

/// A warp's kTile rows of Sᵀ, which a scan keeps in registers from the first chunk to the last. Row
/// r of the tiles is value channel `channel_of_row(r)`.
template <class ChannelOfRow>
class StateRows {
 public:
  /// Only after `prepare` has moved the piece's header on.
  __device__ StateRows(const Piece& piece, bool has_state, ChannelOfRow channel_of_row)
      : state_(piece.state()), channel_of_row_(channel_of_row) {
    if (!has_state) return;
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) tiles[i / 4].set_pair(i % 4, stored(i / 4, i % 4));
    const int carried = piece.header().carried;
#pragma unroll 1
    for (int i = 0; i < carried; ++i) replay(*reinterpret_cast<const LogEntry*>(piece.entry(i)));
  }

  __device__ void save() const {
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) stored(i / 4, i % 4) = tiles[i / 4].pair(i % 4);
  }

  __device__ void scale(float factor) {
#pragma unroll
    for (int i = 0; i < 8 * kKeyTiles; ++i) tiles[i / 8].values[i % 8] *= factor;
  }

  Sums tiles[kKeyTiles];

 private:
  __device__ void replay(const LogEntry& entry) {
    scale(entry.decay);
#pragma unroll
    for (int i = 0; i < 8 * kKeyTiles; ++i) {
      const int pair = i % 8 / 2;
      tiles[i / 8].values[i % 8] += entry.change[channel_of_row_(pair_row(pair))] *
                                    entry.key[i / 8 * kTile + pair_column(pair) + i % 2];
    }
  }

  __device__ float2& stored(int tile, int pair) const {
    const int row = channel_of_row_(pair_row(pair));
    return reinterpret_cast<float2&>(state_[row * kDeltaHead + tile * kTile + pair_column(pair)]);
  }

  float* state_;
  ChannelOfRow channel_of_row_;
};

/// A tile of tokens' v - from_start × Sᵀk, given Sᵀk.
template <class T>
__device__ Operand residuals_of(const Operand& values, const Sums& recalled,
                                const float* from_start) {
  const Sums decayed = recalled.scaled_by(from_start);
  Operand residuals;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 value = unpack<T>(values.pairs[i]);
    residuals.pairs[i] = pack<T>(value.x - decayed.pair(i).x, value.y - decayed.pair(i).y);
  }
  return residuals;
}

}  // namespace foveal::cuda::delta
