#include "backends/reference/experts.h"

#include "base/error.h"

namespace foveal::reference {

std::unique_ptr<Experts> make_experts(const Experts::Spec&, DType) {
  throw LoadError("the experts op is not built yet for the reference back end");
}

}  // namespace foveal::reference
