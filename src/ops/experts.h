#pragma once

#include <vector>

#include "ops/linear.h"

namespace foveal {

/// An MoE layer of gated MLPs. Each token goes to the `active` experts with the largest router
/// logits (float32 sums, never rounded; the lowest index wins a tie), weighted by the softmax of
/// all its logits. A token with a logit that is not finite gives a row that is not finite, and
/// harms no other. Routing happens on the device, so the op can be captured.
class Experts : public Op {
 public:
  /// down(activation(gate(x)) × up(x)). All experts of an op have one shape and one quantization.
  struct Expert {
    Weight gate_and_up;  // [2 × width, channels], the gate above.
    Weight down;         // [channels, width]

    bool operator==(const Expert&) const = default;
  };

  struct Spec {
    Weight router;  // [routed experts, channels]
    std::vector<Expert> routed;
    int active = 0;
    bool renormalize = true;  // The chosen weights are scaled to sum to 1.
    /// If `shared_gate` is present, every token also goes to `shared`, weighted by
    /// sigmoid(shared_gate · x).
    Weight shared_gate;  // [1, channels]
    Expert shared;
    Activation activation = Activation::kSilu;
    int max_rows = 0;
    float router_scale = 1;  // Positive. It multiplies the routed experts' logits in the softmax.
    Weight expert_scales;    // [1, routed experts], or absent. Each multiplies its expert's weight.

    using Interface = Experts;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const {
      std::vector<Weight> all{router, shared_gate, shared.gate_and_up, shared.down};
      for (const Expert& each : routed) all.insert(all.end(), {each.gate_and_up, each.down});
      return all;
    }
    std::string describe() const {
      const Weight& down = routed.front().down;
      return concat("experts ", down.rows(), " by ", down.cols(), ", ", active, " of ",
                    routed.size(), remark(!shared_gate.empty(), "one shared"),
                    remark(!expert_scales.empty(), "scaled"), remark(down.format()),
                    remark(activation));
    }
  };
  struct Idle;

  /// The router and the shared expert's gate read `routed_by`, and the experts `in`. All three have
  /// the activation type, and `out` may be either of the others.
  virtual void route_and_run(Matrix routed_by, Matrix in, Matrix out) const = 0;

  void run(Matrix in, Matrix out) const { route_and_run(in, in, out); }
};

struct Experts::Idle final : Experts {
  void route_and_run(Matrix, Matrix, Matrix) const override {}
};

}  // namespace foveal
