#pragma once

#include <vector>

#include "ops/linear.h"

namespace foveal {

/// A mixture of gated MLPs. Each token goes to the `active` experts with the largest router logits
/// (float32 sums, never rounded; the lowest index wins a tie), weighted by the softmax of all its
/// logits. A token with a logit that is not finite gives a row that is not finite, and harms no
/// other. Routing happens on the device, so the op can be captured.
class Experts {
 public:
  /// down(activation(gate(x)) × up(x)). All experts of an op have one shape and one quantization.
  struct Expert {
    Weight gate_and_up;  // [2 × width, channels], the gate above.
    Weight down;         // [channels, width]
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
  };

  virtual ~Experts() = default;

  /// Both have the activation type, and `out` may be `in`.
  virtual void run(Matrix in, Matrix out) const = 0;
};

}  // namespace foveal
