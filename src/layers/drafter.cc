#include "layers/drafter.h"

#include <limits>

namespace foveal {

DrafterStates::DrafterStates(const Loader& in, int channels)
    : channels_(channels),
      slot_(in.claim_cache(
          {.kind = CacheKind::kRecurrent,
           .pieces = in.limits().decode_tokens,
           .piece_bytes = channels * size_of(in.backend().traits().activation_type)})) {}

void DrafterStates::read_previous(const Step& step, Matrix to) const {
  step.workspace.backend().run(CopyRows{.from = all(step),
                                        .from_rows = step.drafter.previous_states,
                                        .to = to,
                                        .to_rows = step.batch.query_starts,
                                        .count = step.batch.sequences});
}

void DrafterStates::save(const Step& step, Matrix hidden) const {
  step.workspace.backend().run(CopyRows{.from = hidden,
                                        .from_rows = step.drafter.saved_rows,
                                        .to = all(step),
                                        .to_rows = step.drafter.saved_states,
                                        .count = step.batch.sequences});
}

/// The whole cache as overlapping rows, one starting at every place where a piece can.
Matrix DrafterStates::all(const Step& step) const {
  const DType dtype = step.workspace.backend().traits().activation_type;
  return {step.cache.memory, dtype, std::numeric_limits<int>::max(), channels_,
          static_cast<int>(DrafterRows::kStateRowBytes / size_of(dtype))};
}

}  // namespace foveal
