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
                    remark(down.format()), remark(activation));
    }
  };
  struct Idle;

  /// Both have the activation type, and `out` may be `in`.
  virtual void run(Matrix in, Matrix out) const = 0;
};

struct Experts::Idle final : Experts {
  void run(Matrix, Matrix) const override {}
};

}  // namespace foveal
