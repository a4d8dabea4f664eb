#include <cmath>
#include <numeric>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace foveal::reference {
namespace {

class ReferenceNorm final : public Norm {
 public:
  ReferenceNorm(const Spec& spec, DType model_type) : normalizer_(spec, model_type) {}

  void run(Matrix in, Matrix out) const override {
    for (int row = 0; row < in.rows; ++row) {
      Row values = load_row(in, row);
      normalizer_.apply(values);
      store_row(values, out, row);
    }
  }

  void add_and_run(Matrix stream, Matrix branch, Matrix out) const override {
    reference::run(CopyRows{.from = branch, .to = stream, .count = stream.rows, .add = true});
    run(stream, out);
  }

  Matrix join(const Junction& junction) const override {
    return join_in_steps(junction, [](const auto& op) { reference::run(op); });
  }

 private:
  Normalizer normalizer_;
};

}  // namespace

Normalizer::Normalizer(const Norm::Spec& spec, DType model_type)
    : spec_(spec),
      weight_(spec.weight.to_floats(model_type)),
      bias_(spec.bias.to_floats(model_type)) {}

void Normalizer::apply(std::span<double> values) const {
  FOVEAL_CHECK(values.size() == weight_.size());
  const auto count = static_cast<double>(values.size());
  if (spec_.kind == Norm::Kind::kLayer) {
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    for (double& value : values) value -= mean;
  }
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  const double deviation = std::sqrt(squares / count + spec_.epsilon);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] *= (double{weight_[i]} + spec_.weight_offset) / deviation;
    if (!bias_.empty()) values[i] += bias_[i];
  }
}

std::unique_ptr<Norm> make(const Norm::Spec& spec, const Backend::Traits& traits) {
  return std::make_unique<ReferenceNorm>(spec, traits.model_type);
}

}  // namespace foveal::reference
