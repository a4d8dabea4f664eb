#pragma once

#include <string_view>

#include "ops/weight.h"

namespace foveal {

/// A run of heads, channels or tokens.
struct Share {
  int first = 0;
  int count = 0;

  /// The same run in elements, where each of its units has `size`.
  Share times(int size) const { return {first * size, count * size}; }
};

/// One of the devices that a model is split across. Layers say how they split by asking it for
/// their share; a count that does not divide is a LoadError that names it.
struct Rank {
  int index = 0;
  int count = 1;

  /// An equal share of `units`, which `what` names.
  Share share(int units, std::string_view what) const;

  /// Like `share`, but where ranks outnumber the units, neighbours hold copies of one.
  Share share_or_copy(int units, std::string_view what) const;

  /// As near equal as `units` allows.
  Share uneven_share(int units) const;

  /// A bias that is added to partial sums must be added by one rank alone.
  Weight once(const Weight& bias) const { return index == 0 ? bias : Weight(); }
};

}  // namespace foveal
