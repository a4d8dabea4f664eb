#pragma once

#include <memory>
#include <optional>

#include "layers/branch.h"
#include "layers/loader.h"
#include "ops/experts.h"

namespace foveal {

/// This rank's shard of the routed experts under `in`, in any of their three layouts on disk, and
/// all in one format.
std::vector<Experts::Expert> load_experts(const Loader& in, int count, int channels, int width);

/// An MoE layer: a router (`gate`), `experts`, and perhaps a
/// `shared_expert`. Every rank routes alike, and holds a shard of each expert's inner channels.
class Moe : public Branch {
 public:
  struct Config {
    int channels = 0;
    int experts = 0;
    int active = 0;
    int width = 0;
    int shared_width = 0;  // 0: there is no shared expert.
    bool renormalize = true;
    Activation activation = Activation::kSilu;
  };

  Moe(const Loader& in, const Config& config);
  Partial run(const Step& step, Matrix normed) const override;

 private:
  /// A shared expert that runs as a dense MLP, since its format or width is not that of the others.
  struct DenseExpert {
    int width = 0;  // This rank's.
    std::unique_ptr<Linear> gate_and_up;
    std::unique_ptr<Linear> weight_logit;  // Gives the logit once for each inner channel.
    std::unique_ptr<Linear> down;
  };

  std::unique_ptr<Experts> experts_;
  std::optional<DenseExpert> dense_;
};

}  // namespace foveal
