#include "backends/reference/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace foveal::reference {
namespace {

/// A Linear that takes one row at a time.
class RowProjection {
 public:
  RowProjection(Linear::Spec spec, DType model_type)
      : outputs_(spec.weight.rows() / (spec.gated ? 2 : 1)) {
    spec.max_rows = 1;
    linear_ = make(spec, {.model_type = model_type});
  }

  Row operator()(const Row& input) const {
    std::vector<float> in(input.begin(), input.end());
    std::vector<float> out(outputs_);
    linear_->run(view(in), view(out));
    return {out.begin(), out.end()};
  }

 private:
  static Matrix view(std::vector<float>& row) {
    return {.data = row.data(), .rows = 1, .cols = static_cast<int>(row.size())};
  }

  int outputs_;
  std::unique_ptr<Linear> linear_;
};

class ReferenceExperts final : public Experts {
 public:
  ReferenceExperts(const Spec& spec, DType model_type)
      : spec_(spec), model_type_(model_type), router_({.weight = spec.router}, model_type) {
    FOVEAL_CHECK(spec.router.rows() == std::ssize(spec.routed));
    FOVEAL_CHECK(spec.active > 0 && spec.active <= spec.router.rows());
    const auto add = [&](const Expert& expert) {
      mlps_.push_back(
          {{{.weight = expert.gate_and_up, .activation = spec.activation, .gated = true},
            model_type},
           {{.weight = expert.down}, model_type}});
    };
    std::ranges::for_each(spec.routed, add);
    if (spec.shared_gate.empty()) return;
    add(spec.shared);
    shared_gate_ = spec.shared_gate.to_floats(model_type);
  }

  void route_and_run(Matrix routed_by, Matrix in, Matrix out) const override {
    FOVEAL_CHECK(in.rows <= spec_.max_rows && in.rows == out.rows && in.cols == out.cols);
    for (int row = 0; row < in.rows; ++row) {
      store_row(mix(load_row(routed_by, row), load_row(in, row)), out, row);
    }
  }

 private:
  struct Mlp {
    RowProjection gate_and_up;
    RowProjection down;
  };

  Row mix(const Row& routed_by, const Row& input) const {
    const Row logits = router_(routed_by);
    Row output(input.size());
    if (!std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) {
      std::ranges::fill(output, NAN);
      return output;
    }
    const auto add = [&](const Mlp& mlp, double weight) {
      const Row result = mlp.down(mlp.gate_and_up(input));
      for (size_t i = 0; i < output.size(); ++i) output[i] += weight * result[i];
    };

    for (const auto [expert, weight] : choose_experts(logits, spec_, model_type_)) {
      add(mlps_[expert], weight);
    }

    if (!shared_gate_.empty()) {
      const double logit =
          std::inner_product(routed_by.begin(), routed_by.end(), shared_gate_.begin(), 0.0);
      add(mlps_.back(), 1 / (1 + std::exp(-logit)));
    }
    return output;
  }

  Spec spec_;
  DType model_type_;
  RowProjection router_;
  std::vector<Mlp> mlps_;  // The shared one last.
  std::vector<float> shared_gate_;
};

}  // namespace

std::vector<ExpertChoice> choose_experts(std::span<const double> logits, const Experts::Spec& spec,
                                         DType model_type) {
  const int active = spec.active;
  const std::vector<float> scales = spec.expert_scales.to_floats(model_type);
  std::vector<int> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, {}, [&](int expert) { return std::pair(-logits[expert], expert); });
  const auto odds = [&](int rank) {
    return std::exp(spec.router_scale * (logits[ranked[rank]] - logits[ranked[0]]));
  };
  const int counted = spec.renormalize ? active : static_cast<int>(ranked.size());
  double total = 0;
  for (int rank = 0; rank < counted; ++rank) total += odds(rank);
  std::vector<ExpertChoice> choices(active);
  for (int rank = 0; rank < active; ++rank) {
    choices[rank] = {ranked[rank],
                     odds(rank) / total * (scales.empty() ? 1 : scales[ranked[rank]])};
  }
  return choices;
}

std::unique_ptr<Experts> make(const Experts::Spec& spec, const Backend::Traits& traits) {
  return std::make_unique<ReferenceExperts>(spec, traits.model_type);
}

}  // namespace foveal::reference
