#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/reference/ops.h"
#include "base/error.h"
#include "ops/fp8.h"

namespace foveal::reference {

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kGeluExact:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluQuick:
      return x / (1 + std::exp(-1.702 * x));
    case Activation::kNone:
      break;
  }
  return x;
}

namespace {

class ReferenceLinear final : public Linear {
 public:
  ReferenceLinear(const Spec& spec, DType model_type)
      : spec_(spec),
        weight_(
            spec.weight.to_floats(spec.weight.format().quantized() ? DType::kFloat32 : model_type)),
        bias_(spec.bias.to_floats(model_type)) {}

  const Weight& weight() const { return spec_.weight; }

  void run(Matrix in, Matrix out) const override {
    FOVEAL_CHECK(in.rows <= spec_.max_rows && in.rows == out.rows);
    FOVEAL_CHECK(in.cols == spec_.weight.cols());
    FOVEAL_CHECK(out.cols == spec_.weight.rows() / (spec_.gated ? 2 : 1));
    for (int row = 0; row < in.rows; ++row) {
      const Row input = input_of(load_row(in, row));
      Row output(out.cols);
      for (int col = 0; col < out.cols; ++col) {
        output[col] = activate(spec_.activation, project(input, col));
        if (spec_.gated) output[col] *= project(input, out.cols + col);
      }
      store_row(output, out, row);
    }
  }

 private:
  Row input_of(Row row) const {
    if (!spec_.weight.format().fp8_activations) return row;
    std::vector<float> values(row.begin(), row.end());
    round_activations(values.data(), std::ssize(values), kScaleBlock);
    return {values.begin(), values.end()};
  }

  double project(const Row& input, size_t output) const {
    return std::inner_product(input.begin(), input.end(), &weight_[output * input.size()],
                              bias_.empty() ? 0.0 : bias_[output]);
  }

  Spec spec_;
  std::vector<float> weight_;
  std::vector<float> bias_;
};

class ReferenceEmbedding final : public Embedding {
 public:
  ReferenceEmbedding(const Spec& spec, DType model_type) : spec_(spec), model_type_(model_type) {
    if (spec.tied != nullptr) {
      spec_.table = dynamic_cast<const ReferenceLinear&>(*spec.tied).weight();
    }
  }

  void run(const TokenId* ids, const TokenId* latest, Matrix out) const override {
    FOVEAL_CHECK(out.cols == spec_.table.cols());
    for (int row = 0; row < out.rows; ++row) {
      const int64_t entry = (ids[row] < 0 ? latest[-1 - ids[row]] : ids[row]) - spec_.first_id;
      Row output(out.cols);
      if (entry >= 0 && entry < spec_.table.rows()) {
        const std::vector<float> values = spec_.table.row_range(entry, 1).to_floats(model_type_);
        for (int col = 0; col < out.cols; ++col) output[col] = double{spec_.scale} * values[col];
      }
      store_row(output, out, row);
    }
  }

 private:
  Spec spec_;
  DType model_type_;
};

}  // namespace

std::unique_ptr<Linear> make(const Linear::Spec& spec, const Backend::Traits& traits) {
  return std::make_unique<ReferenceLinear>(spec, traits.model_type);
}

std::unique_ptr<Embedding> make(const Embedding::Spec& spec, const Backend::Traits& traits) {
  return std::make_unique<ReferenceEmbedding>(spec, traits.model_type);
}

}  // namespace foveal::reference
