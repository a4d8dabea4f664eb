#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>

#include "ops/backend.h"

namespace foveal {

/// The ops of one rank's share of a model: one for each spec that differs in more than its values.
class KernelSpecs {
 public:
  struct Gemm {
    Linear::Spec spec;
    std::set<DType> out_types;  // If empty, the activation type.
  };

  struct Lookup {
    Embedding::Spec spec;   // It has a table even if it is tied.
    int tied_max_rows = 0;  // Of the product that it is tied to, if any.
  };

  /// In the order of their checks. Of a row op only sizes, types and settings count.
  using Op = std::variant<CopyRows, BlendRows, GateRows, CutPatches, Norm::Spec, Gemm, Lookup,
                          PagedAttention::Spec, SegmentAttention::Spec, DeltaRule::Spec,
                          Experts::Spec, Sampler::Spec>;

  void add(Op op);

  /// By their place in `Op` and their description, such as "linear 4096 to 6144, FP8".
  const std::map<std::pair<size_t, std::string>, Op>& ops() const { return ops_; }

 private:
  std::map<std::pair<size_t, std::string>, Op> ops_;
};

}  // namespace foveal
