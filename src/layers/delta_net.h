#pragma once

#include <memory>

#include "layers/branch.h"
#include "layers/loader.h"
#include "layers/shared_input_linear.h"
#include "ops/delta_rule.h"

namespace foveal {

/// Gated DeltaNet: a token mixer with a state of fixed size. Ranks split it by key head, each with
/// the value heads that use it.
class DeltaNet : public Branch {
 public:
  struct Config {
    int channels = 0;
    int key_heads = 0;
    int value_heads = 0;
    int key_size = 0;
    int value_size = 0;
    int taps = 0;
    float norm_epsilon = 0;
  };

  DeltaNet(const Loader& in, const Config& config);
  Partial run(const Step& step, Matrix normed) const override;

 private:
  int value_heads_;  // These three are this rank's.
  int value_channels_;
  int mixed_channels_;  // Queries, keys and values together.
  SharedInputLinear inputs_;
  std::unique_ptr<DeltaRule> rule_;
  std::unique_ptr<Linear> output_;
  int cache_slot_;
};

}  // namespace foveal
