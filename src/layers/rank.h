#pragma once

#include <string_view>

#include "base/error.h"
#include "ops/weight.h"

namespace foveal {

class Collective;

/// A model cannot be split across this many ranks, though it may be across others.
class SplitError : public LoadError {
 public:
  using LoadError::LoadError;
};

/// The consecutive heads, channels or tokens that one rank holds.
struct Shard {
  int first = 0;
  int count = 0;

  /// The same shard in elements, where each of its units has `size`.
  Shard times(int size) const { return {first * size, count * size}; }
};

/// One of the devices that a model is split across. Layers say how they split by asking it for
/// their shard; a count that does not divide is a SplitError that names it.
struct Rank {
  int index = 0;
  int count = 1;
  Collective* collective = nullptr;  // Null if the model runs no collectives.

  /// This rank's equal shard of `units`. `what` names them in the error.
  Shard shard(int units, std::string_view what) const;

  /// Like `shard`, but where ranks outnumber the units, neighbours hold copies of one.
  Shard shard_or_copy(int units, std::string_view what) const;

  /// Like `shard`, but shards may differ in size where `units` does not divide.
  Shard uneven_shard(int units) const;

  /// A nearly equal shard of the inner channels of a feed-forward network whose last weight is
  /// `down`: in the roundest runs that leave each rank one, and cut no group of its format.
  Shard shard_of_width(const Weight& down) const;

  /// `bias` on rank 0 and absent elsewhere, so that the all-reduce adds it once.
  Weight once(const Weight& bias) const { return index == 0 ? bias : Weight(); }
};

}  // namespace foveal
