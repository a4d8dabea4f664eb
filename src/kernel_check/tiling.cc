#include "kernel_check/tiling.h"

#include <algorithm>
#include <cmath>

#include "kernel_check/table.h"
#include "ops/random_matrix.h"

namespace foveal::kernel_check {
namespace {

/// 0 or 1 at random, but not the same for the first two; always 0 if there is one choice.
int pick(uint64_t seed, int index, int choices = 2) {
  if (choices == 1) return 0;
  return index == 1 ? 1 - pick(seed, 0) : static_cast<int>(random_bits(seed, index) & 1);
}

}  // namespace

int channels_of(const Tiling& tiling) {
  int channels = 0;
  for (const Run& run : tiling) channels += run.count;
  return channels;
}

void append(Tiling& tiling, const Tiling& more, int offset) {
  for (const Run& run : more) tiling.push_back({offset + run.first, run.count});
}

Tiling tile_outputs(uint64_t seed, int outputs) {
  Tiling tiling;
  for (int first = 0; first < outputs; first += kScaleBlock) {
    tiling.push_back(
        {kScaleBlock * pick(seed, first / kScaleBlock), std::min(kScaleBlock, outputs - first)});
  }
  return tiling;
}

Weight tiled(const Weight& distinct, const Tiling& tiling) {
  std::vector<Weight> runs;
  runs.reserve(tiling.size());
  for (const Run& run : tiling) runs.push_back(distinct.row_range(run.first, run.count));
  return Weight::stacked(runs);
}

Weight gemm_weight(uint64_t seed, int outputs, int inputs, const WeightFormat& format) {
  return random_matrix(format, random_bits(seed, 0), outputs, inputs,
                       kUnitSpread / std::sqrt(static_cast<float>(inputs)));
}

Norm::Spec with_random_parameters(Norm::Spec spec, uint64_t seed, float gain) {
  const auto channels = static_cast<int>(spec.weight.size());
  spec.weight = random_weight(seed, 1, channels, gain - spec.weight_offset, gain / 2);
  if (!spec.bias.empty()) spec.bias = random_weight(~seed, 1, channels, 0, 0.5f);
  return spec;
}

HeadTiling::HeadTiling(int heads, int shared_heads)
    : heads_(heads),
      group_(heads / shared_heads),
      distinct_shared_(std::min(2, shared_heads)),
      distinct_group_(std::min(2, group_)) {}

Tiling HeadTiling::heads(int size) const {
  Tiling tiling;
  for (int head = 0; head < heads_; ++head) {
    const int shared = pick(1, head / group_, distinct_shared_);
    tiling.push_back({(shared * distinct_group_ + pick(2, head, distinct_group_)) * size, size});
  }
  return tiling;
}

Tiling HeadTiling::shared_heads(int size) const {
  Tiling tiling;
  tiling.reserve(heads_ / group_);
  for (int head = 0; head < heads_ / group_; ++head) {
    tiling.push_back({pick(1, head, distinct_shared_) * size, size});
  }
  return tiling;
}

}  // namespace foveal::kernel_check
