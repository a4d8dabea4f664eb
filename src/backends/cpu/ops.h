#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/context.h"
#include "ops/backend.h"

namespace foveal::cpu {

/// Tokens in one page of an attention layer: a page of keys is one panel.
inline constexpr int kBlockTokens = kPanel;

/// The arithmetic of a Norm, which attention also applies to single heads.
class RowNorm {
 public:
  RowNorm(const Context& context, const Norm::Spec& spec);

  int channels() const { return static_cast<int>(weight_.size()); }
  void apply(const float* from, float* to) const;

 private:
  const Kernels& kernels_;
  std::vector<float> weight_;
  std::vector<float> bias_;
  float epsilon_;
  bool centered_;
};

#define FOVEAL_DECLARE(Name) std::unique_ptr<Name> make(Context& context, const Name::Spec& spec);
FOVEAL_FOR_EACH_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

#define FOVEAL_DECLARE(Name) void run(Context& context, const Name& op);
FOVEAL_FOR_EACH_ROW_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

}  // namespace foveal::cpu
