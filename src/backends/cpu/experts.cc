#include "backends/cpu/experts.h"

#include "base/error.h"

namespace foveal::cpu {

std::unique_ptr<Experts> make_experts(Context&, const Experts::Spec&) {
  throw LoadError("the experts op is not built yet for the cpu back end");
}

}  // namespace foveal::cpu
