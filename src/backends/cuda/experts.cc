#include "backends/cuda/experts.h"

#include "base/error.h"

namespace foveal::cuda {

std::unique_ptr<Experts> make_experts(Context&, WeightLoader&, LargeProduct&,
                                      const Experts::Spec&) {
  throw LoadError("the experts op is not built yet for the cuda back end");
}

}  // namespace foveal::cuda
