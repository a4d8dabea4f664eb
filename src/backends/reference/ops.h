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

double activate(Activation activation, double x);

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

#define FOVEAL_DECLARE(Name) \
  std::unique_ptr<Name> make(const Name::Spec& spec, const Backend::Traits& traits);
FOVEAL_FOR_EACH_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

#define FOVEAL_DECLARE(Name) void run(const Name& op);
FOVEAL_FOR_EACH_ROW_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

}  // namespace foveal::reference
