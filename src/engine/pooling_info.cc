#include "engine/pooling_info.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace foveal {

void PoolingInfo::check_dimensions(int count) const {
  const char* field = "dimensions";
  if (is_reranker()) throw bad_value(field, "is for embeddings, but this model is a reranker");
  if (count < 1 || count > width) {
    throw bad_value(field, "must be from 1 to {}, not {}", width, count);
  }
  if (count == width) return;
  if (!is_matryoshka) {
    throw bad_value(field,
                    "must be {}, since this model is not known to be trained for shorter vectors; "
                    R"(if it is, pass --hf-overrides '{{"is_matryoshka": true}}')",
                    width);
  }
  if (!matryoshka_dimensions.empty() && std::ranges::count(matryoshka_dimensions, count) == 0) {
    throw bad_value(field, "must be one of {}, not {}", matryoshka_dimensions, count);
  }
}

}  // namespace foveal
