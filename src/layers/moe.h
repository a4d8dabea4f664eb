#pragma once

#include <memory>

#include "layers/branch.h"
#include "layers/loader.h"
#include "ops/experts.h"

namespace foveal {

/// An MoE layer: a router (`gate`), `experts` in any of their three layouts on disk, and perhaps a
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
  std::unique_ptr<Experts> experts_;
};

}  // namespace foveal
