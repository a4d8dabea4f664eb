#include "backends/cpu/delta_rule.h"

#include "base/error.h"

namespace foveal::cpu {

std::unique_ptr<DeltaRule> make_delta_rule(Context&, const DeltaRule::Spec&) {
  throw LoadError("the delta_rule op is not built yet for the cpu back end");
}

}  // namespace foveal::cpu
