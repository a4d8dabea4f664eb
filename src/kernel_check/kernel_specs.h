#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>

#include "ops/backend.h"

namespace foveal {

/// The ops that one rank's shard of a model uses, each listed once. Specs that differ only in the
/// values of their weights count as one.
class KernelSpecs {
 public:
  /// A Linear, with what only its callers know.
  struct Gemm {
    Linear::Spec spec;
    std::set<DType> out_types;  // If empty, the activation type.

    /// Equal GEMMs share one check, with the most rows and every output type of any of them.
    auto checked_fields() const {
      Linear::Spec fields = spec;
      fields.max_rows = 0;
      return fields;
    }
    std::string describe() const { return spec.describe(); }
  };

  /// An Embedding, without its pointer to the Linear that it may be tied to.
  struct Lookup {
    Embedding::Spec spec;   // It has a table even if it is tied.
    int tied_max_rows = 0;  // The `max_rows` of that Linear, or 0 if it is not tied.

    bool operator==(const Lookup&) const = default;
    std::string describe() const { return spec.describe() + remark(tied_max_rows > 0, "tied"); }
  };

  /// What is listed for a spec of this type.
  template <class Spec>
  using Entry =
      std::conditional_t<std::is_same_v<Spec, Linear::Spec>, Gemm,
                         std::conditional_t<std::is_same_v<Spec, Embedding::Spec>, Lookup, Spec>>;

#define FOVEAL_CHECKED_ENTRY(Name) , Entry<Name::Spec>
  using Op = VariantOfList<void FOVEAL_FOR_EACH_ROW_OP(FOVEAL_ROW_OP_ENTRY)
                               FOVEAL_FOR_EACH_OP(FOVEAL_CHECKED_ENTRY)>;

  /// Sorted by place in `Op`, then by description, such as "linear 4096 to 6144, FP8". Specs with
  /// different fields may share a description.
  using Ops = std::multimap<std::pair<size_t, std::string>, Op>;

  void add(Op op);
  const Ops& ops() const { return ops_; }

 private:
  Ops ops_;
};

}  // namespace foveal
