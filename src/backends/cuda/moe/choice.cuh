#pragma once

// Top-k routing: a warp chooses one token's experts. All its lanes call these functions together.

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/moe/routing.h"

namespace foveal::cuda {

static_assert(kMaxActiveExperts <= kWarpSize);

/// What lane i knows of choice i. A token with a logit that is not finite still chooses real
/// experts, with weights of NaN.
struct Choice {
  int expert;
  float weight;
  float shared_weight;
};

/// One token's logits, from which the largest are taken one by one.
template <int kPerLane>
class Ranking {
 public:
  /// `read(i)` gives logit i.
  template <class Read>
  __device__ Ranking(const RouterLogits& router, Read read)
      : router_(router), shared_logit_(router.has_shared() ? read(router.routed) : 0) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) logits_[i] = read(min(expert_at(i), router.routed - 1));
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      keys_[i] = expert_at(i) < router.routed ? max(key_of(logits_[i]), 1u) : 0;
    }
  }

  /// The expert of one choice, for every lane.
  __device__ int expert_of(int choice) {
    Ranked ranked{};
#pragma unroll 1
    for (int i = 0; i <= choice; ++i) ranked = take_largest();
    return ranked.expert;
  }

  __device__ Choice choose() {
    Ranked own{};
#pragma unroll 1
    for (int i = 0; i < router_.active; ++i) {
      const Ranked ranked = take_largest();
      if (i == lane()) own = ranked;
    }
    const float largest = value_of(__shfl_sync(kAllLanes, own.key, 0));
    const float factor = router_.expert_scales ? __ldg(router_.expert_scales + own.expert) : 1;
    const auto odds = [&](float logit) { return __expf(router_.scale * (logit - largest)); };
    const float share = lane() < router_.active ? odds(value_of(own.key)) : 0;
    float total = share;
    bool finite = isfinite(shared_logit_);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      finite &= isfinite(logits_[i]);
      if (!router_.renormalize && keys_[i]) total += odds(logits_[i]);
    }
    total = __all_sync(kAllLanes, finite) ? warp_reduce(total, Sum{}) : NAN;
    return {own.expert, share / total * factor, 1 / (1 + __expf(-shared_logit_))};
  }

 private:
  struct Ranked {
    int expert;
    unsigned key;
  };

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int expert_at(int i) { return i * kWarpSize + lane(); }

  /// An integer above zero that sorts as the finite `value` does.
  __device__ static unsigned key_of(float value) {
    const unsigned bits = __float_as_uint(value == 0 ? 0.0f : value);
    return bits >> 31 ? ~bits : bits | 0x80000000;
  }

  __device__ static float value_of(unsigned key) {
    return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key);
  }

  /// Removes the largest key, or the first of the largest.
  __device__ Ranked take_largest() {
    unsigned key = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) key = max(key, keys_[i]);
    key = __reduce_max_sync(kAllLanes, key);
    int expert = kMaxRoutedExperts;
#pragma unroll
    for (int i = kPerLane - 1; i >= 0; --i) expert = keys_[i] == key ? expert_at(i) : expert;
    expert = __reduce_min_sync(kAllLanes, expert);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) keys_[i] = expert_at(i) == expert ? 0 : keys_[i];
    return {expert, key};
  }

  const RouterLogits& router_;
  float shared_logit_;
  float logits_[kPerLane];
  unsigned keys_[kPerLane];
};

/// Returns `use(ranking)` for a token. With kPastL1, the logits are read past the L1 cache, which
/// is only sure to be current after `wait_for_inputs`.
template <bool kPastL1 = false, class Use>
__device__ auto with_ranking(const RouterLogits& router, int token, Use use) {
  const float* row = static_cast<const float*>(router.values.data) + token * router.values.stride;
  const auto read = [&](int i) { return kPastL1 ? __ldcg(row + i) : row[i]; };
  if (router.routed <= 4 * kWarpSize) return use(Ranking<4>(router, read));
  if (router.routed <= 8 * kWarpSize) return use(Ranking<8>(router, read));
  return use(Ranking<kMaxRoutedExperts / kWarpSize>(router, read));
}

}  // namespace foveal::cuda
