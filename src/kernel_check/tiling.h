#pragma once

// The reference is too slow for a whole layer. So the layer under test is tiled, in random order,
// from copies of a small layer: two blocks of outputs, or a few heads, called distinct. The
// reference computes only the small layer, and that gives the value of every output.

#include <cstdint>
#include <vector>

#include "ops/norm.h"
#include "ops/weight.h"

namespace foveal::kernel_check {

/// Consecutive channels of the small layer.
struct Run {
  int first = 0;
  int count = 0;
};

/// The channels of the whole layer, in order.
using Tiling = std::vector<Run>;

int channels_of(const Tiling& tiling);

/// Adds `more`, whose channels start at `offset` in the small layer.
void append(Tiling& tiling, const Tiling& more, int offset);

/// How many outputs the small layer has. Blocks of them begin at the edges of any format's groups.
inline constexpr int kDistinctOutputs = 2 * kScaleBlock;

Tiling tile_outputs(uint64_t seed, int outputs);

/// The rows of `distinct` that `tiling` names.
Weight tiled(const Weight& distinct, const Tiling& tiling);

/// A random weight, scaled so that a GEMM keeps the variance of its input.
Weight gemm_weight(uint64_t seed, int outputs, int inputs, const WeightFormat& format = {});

/// `spec` with random parameters, which multiply by about `gain`.
Norm::Spec with_random_parameters(Norm::Spec spec, uint64_t seed, float gain = 1);

/// Heads in equal groups, each of which has one shared head: a key and value head in attention, or
/// a key head in the delta rule.
class HeadTiling {
 public:
  HeadTiling(int heads, int shared_heads);

  int distinct_heads() const { return distinct_shared_ * distinct_group_; }
  int distinct_shared_heads() const { return distinct_shared_; }

  /// For heads of `size` channels.
  Tiling heads(int size) const;
  Tiling shared_heads(int size) const;

 private:
  int heads_;
  int group_;
  int distinct_shared_;
  int distinct_group_;
};

}  // namespace foveal::kernel_check
