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

std::unique_ptr<Embedding> make_embedding(Context& context, const Embedding::Spec& spec);
std::unique_ptr<Linear> make_linear(Context& context, const Linear::Spec& spec);
std::unique_ptr<Norm> make_norm(Context& context, const Norm::Spec& spec);
std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec);
std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec);
std::unique_ptr<Sampler> make_sampler(Context& context, const Sampler::Spec& spec);

void run(Context& context, const CopyRows& op);
void run(Context& context, const BlendRows& op);
void run(Context& context, const GateRows& op);
void run(Context& context, const CutPatches& op);

}  // namespace foveal::cpu
