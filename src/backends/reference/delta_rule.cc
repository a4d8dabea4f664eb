#include "backends/reference/delta_rule.h"

#include "base/error.h"

namespace foveal::reference {

std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec&, DType) {
  throw LoadError("the delta_rule op is not built yet for the reference back end");
}

}  // namespace foveal::reference
