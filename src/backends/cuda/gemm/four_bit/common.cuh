#pragma once

// Device code that the two 4-bit GEMM kernels share.

#include "backends/cuda/gemm/four_bit/formats.cuh"
#include "backends/cuda/gemm/four_bit/kernels.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// A fragment is the sums of one strip for this many tokens. A lane has four: the first row of its
/// pair for two neighbouring tokens, then the second row for the same.
inline constexpr int kFragmentTokens = 8;
inline constexpr int kFragmentBytes = kWarpSize * sizeof(float4);

inline constexpr int kMaxRingStages = 16;

struct RingBarriers {
  Mbarrier filled[kMaxRingStages];
  Mbarrier emptied[kMaxRingStages];
};

/// The same pointer to shared memory, which the compiler then keeps in a register. It would
/// otherwise work it out again in every round of a loop, from a special register that is slow to
/// read.
template <class Value>
__device__ Value* kept(Value* pointer) {
  return static_cast<Value*>(
      __cvta_shared_to_generic(__shfl_sync(kAllLanes, shared_address(pointer), 0)));
}

/// A place in a ring of stages in shared memory.
struct RingPlace {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// Lists are read past the L1 cache, which is only sure to be current after `wait_for_inputs`.
__device__ inline RowTile listed_tile(const Grouping& grouping, int index) {
  const int4 tile = __ldcg(reinterpret_cast<const int4*>(grouping.tiles + index));
  return {tile.x, tile.y, tile.z};
}

/// The output row at index `place` of a tile, or -1 past its end.
__device__ inline int row_in_tile(const GroupedGemm& p, const RowTile& tile, int place) {
  if (place >= tile.count) return -1;
  return p.grouping.rows ? __ldcg(p.grouping.rows + tile.first + place) : tile.first + place;
}

/// A barrier among the warps that multiply.
__device__ inline void sync_multipliers(int warps) {
  asm volatile("bar.sync 1, %0;" ::"r"(warps * kWarpSize) : "memory");
}

/// The epilogue for a lane's pair of weight rows.
template <class T>
class PairEpilogue {
 public:
  __device__ PairEpilogue(const GroupedGemm& p, int group, int strip)
      : pair_(strip * kStripPairs + pair_of_lane()) {
    if (!present(p)) return;
    const FourBitStack& stack = p.weights.four_bit;
    factors_ = __ldg(reinterpret_cast<const float2*>(stack.row_factors) +
                     int64_t{group} * stack.weight_strips * kStripPairs + pair_);
    const T* biases = static_cast<const T*>(p.epilogue.bias.data);
    if (!biases) return;
    const bool gated = p.epilogue.gated;
    biases_ = {biases[gated ? pair_ : 2 * pair_],
               biases[gated ? p.out.cols + pair_ : min(2 * pair_ + 1, p.out.cols - 1)]};
  }

  __device__ bool present(const GroupedGemm& p) const { return 2 * pair_ < p.weight_rows(); }

  /// The pair's sums, scaled and with their biases.
  __device__ float2 finish(float first, float second) const {
    return {fmaf(first, factors_.x, biases_.x), fmaf(second, factors_.y, biases_.y)};
  }

  /// Writes the lane's part of a fragment, to an output of any type and alignment. Each of `rows`
  /// may be -1.
  __device__ void write(const GroupedGemm& p, float4 sums, int2 rows) const {
    if (!present(p)) return;
    const bool gated = p.epilogue.gated;
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      const int row = token == 0 ? rows.x : rows.y;
      if (row < 0) return;
      float2 values = token == 0 ? finish(sums.x, sums.z) : finish(sums.y, sums.w);
      const int64_t first = row * p.out.stride + (gated ? pair_ : 2 * pair_);
      if (p.epilogue.activation != Activation::kNone) values = activate(p.epilogue, values);
      put(p.out, first, gated ? values.x * values.y : values.x);
      if (!gated && 2 * pair_ + 1 < p.out.cols) put(p.out, first + 1, values.y);
    }
  }

 private:
  __device__ static float2 activate(const Epilogue& epilogue, float2 values) {
#pragma unroll 1
    for (int i = epilogue.gated; i < 2; ++i) {
      values = {values.y, activated(epilogue.activation, values.x)};
    }
    return values;  // With a gate they have changed places, which their product does not show.
  }

  __device__ static void put(const Matrix& out, int64_t index, float value) {
    if (out.dtype == DType::kFloat32) {
      static_cast<float*>(out.data)[index] = value;
    } else {
      static_cast<T*>(out.data)[index] = value;
    }
  }

  int pair_;
  float2 factors_{};
  float2 biases_{};
};

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

}  // namespace foveal::cuda
