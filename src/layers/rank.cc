#include "layers/rank.h"

#include <algorithm>
#include <string>

#include "ops/derived_weights.h"

namespace foveal {

Shard Rank::shard(int units, std::string_view what) const {
  if (units % count != 0) {
    throw SplitError("its {} {} cannot be split evenly across {} ranks", units, what, count);
  }
  return {index * (units / count), units / count};
}

Shard Rank::shard_or_copy(int units, std::string_view what) const {
  if (count % units == 0) return {index / (count / units), 1};
  return shard(units, what);
}

Shard Rank::uneven_shard(int units) const {
  const auto start_of = [&](int64_t rank) { return static_cast<int>(rank * units / count); };
  return {start_of(index), start_of(index + 1) - start_of(index)};
}

Shard Rank::shard_of_width(const Weight& down) const {
  const auto width = static_cast<int>(down.cols());
  const int finest = std::max(1, finest_group(down.format()));
  for (int run = kScaleBlock; run >= finest; run /= 2) {
    if (width % run == 0 && width / run >= count) return uneven_shard(width / run).times(run);
  }
  if (ceil_div(width, finest) >= count) {  // The last group is cut short.
    const Shard shard = uneven_shard(ceil_div(width, finest)).times(finest);
    return {shard.first, std::min(shard.count, width - shard.first)};
  }
  const std::string groups =
      fmt::format(", in {} of {},", down.is_fp8() ? "FP8 blocks" : "4-bit groups", finest);
  throw SplitError("a feed-forward network of {} channels{} cannot be split across {} ranks", width,
                   finest > 1 ? groups : "", count);
}

}  // namespace foveal
