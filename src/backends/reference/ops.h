#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/backend.h"

namespace foveal::reference {

/// One row of a matrix of any type.
using Row = std::vector<double>;

Row load_row(Matrix from, int row);
void store_row(const Row& values, Matrix to, int row);

/// The arithmetic of a Norm, which attention also applies to single heads.
class Normalizer {
 public:
  Normalizer(const Norm::Spec& spec, DType model_type);

  void apply(std::span<double> values) const;

 private:
  Norm::Spec spec_;
  std::vector<float> weight_;
  std::vector<float> bias_;
};

std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& spec, DType model_type);
std::unique_ptr<Linear> make_linear(const Linear::Spec& spec, DType model_type);
std::unique_ptr<Norm> make_norm(const Norm::Spec& spec, DType model_type);
std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& spec, DType model_type,
                                               int block_tokens);
std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& spec);
std::unique_ptr<Sampler> make_sampler(const Sampler::Spec& spec);

void run(const CopyRows& op);
void run(const BlendRows& op);
void run(const GateRows& op);
void run(const CutPatches& op);

}  // namespace foveal::reference
