#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "backends/cuda/kernels/reduce.cuh"
#include "base/types.h"

// Searching a row of logits with one block. The row is cut into groups whose largest values are
// known, so a search for large logits reads only the few groups that can hold one.

namespace foveal::cuda {

inline constexpr int kGroupTokens = 256;
inline constexpr int kLaneTokens = kGroupTokens / kWarpSize;
inline constexpr int kSearchThreads = kWarpSize * kWarpSize;

/// The least logit that is not banned.
inline constexpr float kLowestLogit = -FLT_MAX;

/// A value and a token as one integer, which is larger for a larger value and then for a lower id.
using RankKey = unsigned long long;

__device__ inline RankKey rank_key(float value, TokenId token) {
  const uint32_t bits = __float_as_uint(value + 0.0f);  // The sum makes -0 equal to 0.
  return RankKey{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<uint32_t>(token);
}

__device__ inline TokenId token_of(RankKey key) { return ~static_cast<uint32_t>(key); }

/// Never less than kLowestLogit, even for a key that no value has.
__device__ inline float value_of(RankKey key) {
  const uint32_t bits = key >> 32;
  return fmaxf(__uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits), kLowestLogit);
}

struct GroupSummary {
  float largest;
  float mass;  // The sum of exp(logit - largest).
};

/// The i-th token that a lane takes of its warp's group.
__device__ inline TokenId lane_token(int group, int i) {
  return group * kGroupTokens + i * kWarpSize + threadIdx.x % kWarpSize;
}

/// A lane's logits of one group, and minus infinity past the vocabulary.
__device__ inline void load_group(const float* logits, int vocabulary, int group,
                                  float (&values)[kLaneTokens]) {
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    const TokenId token = lane_token(group, i);
    values[i] = token < vocabulary ? logits[token] : -INFINITY;
  }
}

/// Finds the least key such that `count` of those that `enumerate` offers are no smaller, looking
/// at their first `bytes` bytes only. It is 0 if there are too few.
template <class Enumerate>
__device__ RankKey radix_select(int count, int bytes, Enumerate enumerate) {
  constexpr int kBins = 256;
  constexpr int kLaneBins = kBins / kWarpSize;
  struct Choice {
    int bin;    // -1 if there are too few keys.
    int count;  // Still wanted from within that bin; 0 if all of it is.
  };
  __shared__ int histogram[kBins];
  __shared__ Choice choice;

  if (threadIdx.x < kBins) histogram[threadIdx.x] = 0;
  __syncthreads();
  RankKey prefix = 0;
#pragma unroll 1
  for (int shift = 56; shift >= 64 - 8 * bytes && count > 0; shift -= 8) {
    enumerate([&](RankKey key) {
      const RankKey bin = (key ^ prefix) >> shift;
      if (bin < kBins) atomicAdd(&histogram[bin], 1);
    });
    __syncthreads();
    if (threadIdx.x < kWarpSize) {
      const int top = kBins - 1 - threadIdx.x * kLaneBins;
      int own = 0;
      for (int i = 0; i < kLaneBins; ++i) own += histogram[top - i];
      int through = own;
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const int earlier = __shfl_up_sync(kAllLanes, through, distance);
        if (threadIdx.x >= distance) through += earlier;
      }
      if (threadIdx.x == kWarpSize - 1 && through < count) choice = {-1, 0};
      int wanted = count - (through - own);
      for (int i = 0; i < kLaneBins; ++i) {
        const int size = histogram[top - i];
        if (wanted > 0 && wanted <= size) choice = {top - i, wanted == size ? 0 : wanted};
        wanted -= size;
        histogram[top - i] = 0;
      }
    }
    __syncthreads();
    if (choice.bin < 0) return 0;
    prefix |= static_cast<RankKey>(choice.bin) << shift;
    count = choice.count;
  }
  return prefix;
}

/// A row of logits and the summaries of its groups. All kSearchThreads threads make each call, and
/// all get its result.
struct GroupedLogits {
  const float* logits;
  const GroupSummary* summaries;
  int vocabulary;

  __device__ int groups() const { return ceil_div(vocabulary, kGroupTokens); }

  /// Calls `visit(group)` for each group, on some thread.
  template <class Visit>
  __device__ void for_groups(Visit visit) const {
    for (int group = threadIdx.x; group < groups(); group += kSearchThreads) visit(group);
  }

  /// Calls `visit(logit, token)` for each logit of at least `floor`, on some thread. Neighbouring
  /// groups go to different warps, since the likeliest tokens tend to have low ids.
  template <class Visit>
  __device__ void for_tokens(float floor, Visit visit) const {
    const int lane = threadIdx.x % kWarpSize;
    for (int first = threadIdx.x / kWarpSize; first < groups(); first += kSearchThreads) {
      const int group = first + lane * kWarpSize;
      unsigned pending =
          __ballot_sync(kAllLanes, group < groups() && summaries[group].largest >= floor);
      for (; pending != 0; pending &= pending - 1) {
        const int next = first + (__ffs(pending) - 1) * kWarpSize;
        float values[kLaneTokens];
        load_group(logits, vocabulary, next, values);
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) {
          if (values[i] >= floor) visit(values[i], lane_token(next, i));
        }
      }
    }
  }

  __device__ float largest() const {
    float value = -INFINITY;
    for_groups([&](int group) { value = fmaxf(value, summaries[group].largest); });
    return block_reduce(value, Largest{}, -INFINITY);
  }

  /// The sum of exp(logit - base) over the whole row.
  __device__ float mass(float base) const {
    float sum = 0;
    for_groups([&](int i) { sum += summaries[i].mass * expf(summaries[i].largest - base); });
    return block_reduce(sum, Sum{});
  }

  /// The same sum over the logits of at least `floor`.
  __device__ float mass_from(float floor, float base) const {
    float sum = 0;
    for_tokens(floor, [&](float logit, TokenId) { sum += __expf(logit - base); });
    return block_reduce(sum, Sum{});
  }

  /// The least key of the top `count` tokens. With `with_ties`, all that tie with the last reach
  /// it.
  __device__ RankKey threshold(int count, bool with_ties) const {
    // If `count` groups reach a value, so do at least as many tokens.
    const RankKey bound = radix_select(count, 2, [&](auto offer) {
      for_groups([&](int group) { offer(rank_key(summaries[group].largest, 0)); });
    });
    const RankKey exact = radix_select(count, with_ties ? 4 : 8, [&](auto offer) {
      for_tokens(value_of(bound), [&](float logit, TokenId id) { offer(rank_key(logit, id)); });
    });
    return max(bound, exact);
  }
};

}  // namespace foveal::cuda
