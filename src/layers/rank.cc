#include "layers/rank.h"

#include <algorithm>

#include "base/error.h"

namespace foveal {

Share Rank::share(int units, std::string_view what) const {
  if (units % count != 0) {
    throw LoadError("the model's {} {} cannot be split evenly across {} ranks", units, what, count);
  }
  return {index * (units / count), units / count};
}

Share Rank::share_or_copy(int units, std::string_view what) const {
  if (count % units == 0) return {index / (count / units), 1};
  return share(units, what);
}

Share Rank::uneven_share(int units) const {
  const int most = ceil_div(units, count);
  const int first = std::min(units, index * most);
  return {first, std::min(most, units - first)};
}

}  // namespace foveal
