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

/// A run of heads, channels or tokens.
struct Shard {
  int first = 0;
  int count = 0;

  /// The same run in elements, where each of its units has `size`.
  Shard times(int size) const { return {first * size, count * size}; }
};

/// One of the devices that a model is split across. Layers say how they split by asking it for
/// their share; a count that does not divide is a SplitError that names it.
struct Rank {
  int index = 0;
  int count = 1;
  Collective* collective = nullptr;  // Null if it exchanges nothing.

  /// An equal share of `units`, which `what` names.
  Shard shard(int units, std::string_view what) const;

  /// Like `shard`, but where ranks outnumber the units, neighbours hold copies of one.
  Shard shard_or_copy(int units, std::string_view what) const;

  /// As near equal as `units` allows.
  Shard uneven_shard(int units) const;

  /// A near equal share of the inner channels of a feed-forward network whose last weight is
  /// `down`: in whole FP8 blocks, or else in the roundest runs that leave each rank one.
  Shard shard_of_width(const Weight& down) const;

  /// A bias that is added to partial sums must be added by one rank alone.
  Weight once(const Weight& bias) const { return index == 0 ? bias : Weight(); }
};

}  // namespace foveal
