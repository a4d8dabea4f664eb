#include "backends/cuda/delta_rule.h"

#include "base/error.h"

namespace foveal::cuda {

std::unique_ptr<DeltaRule> make_delta_rule(Context&, WeightLoader&, const DeltaRule::Spec&) {
  throw LoadError("the delta_rule op is not built yet for the cuda back end");
}

}  // namespace foveal::cuda
