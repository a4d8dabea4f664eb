// The Sampler's kernels, over rows of float32 logits. The steps are numbered as in ops/sampler.h.
// To shape logits is to apply the mask, biases, penalties and temperature; a group is 256
// consecutive tokens. The kernels pass their results on through a RowScratch for each row.

#include <algorithm>

#include "backends/cuda/kernels/logit_groups.cuh"
#include "backends/cuda/kernels/sampling.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kRowsPerLaunch = 128;  // Bounds the scratch memory.
constexpr int kSpanGroups = 8;       // Groups in a block of the first kernel.
constexpr int kSpanTokens = kSpanGroups * kGroupTokens;
constexpr int kSpanThreads = kSpanGroups * kWarpSize;

/// A lower temperature draws no differently, and might overflow the logits.
constexpr float kLeastTemperature = 1e-20f;

/// Tokens whose logit is this far below the largest lie outside any top-p nucleus.
constexpr float kNegligibleGap = 64;

/// What the first kernel leaves for the second, for one row.
struct RowScratch {
  RankKey* draws;  // [groups] The winner of step 9 within each group.
  GroupSummary* raw_summaries;
  GroupSummary* shaped_summaries;
  float* shaped;

  FOVEAL_HOST_DEVICE static size_t bytes(int vocabulary) {
    return size_t{sizeof(RankKey) + 2 * sizeof(GroupSummary) + kGroupTokens * sizeof(float)} *
           ceil_div(vocabulary, kGroupTokens);
  }

  __device__ RowScratch(std::byte* scratch, int vocabulary, int row) {
    const int groups = ceil_div(vocabulary, kGroupTokens);
    draws = reinterpret_cast<RankKey*>(scratch + row * bytes(vocabulary));
    raw_summaries = reinterpret_cast<GroupSummary*>(draws + groups);
    shaped_summaries = raw_summaries + groups;
    shaped = reinterpret_cast<float*>(shaped_summaries + groups);
  }
};

struct Params {
  Sampler::Call call;
  SamplerState state;
  std::byte* scratch;
  int first_row;

  __device__ int vocabulary() const { return call.logits.cols; }
  __device__ const float* logits(int row) const {
    return static_cast<const float*>(call.logits.data) + row * call.logits.stride;
  }
  __device__ Appearances* appearances(const SampleRow& row) const {
    return state.appearances + int64_t{row.state_row} * vocabulary();
  }
};

__device__ bool counts_tokens(const SampleRow& row) {
  return row.state_row >= 0 && row.penalizes();
}

__device__ bool is_shaped(const SampleRow& row) {
  return row.scored_token < 0 &&
         (row.mask >= 0 || row.bias_count > 0 || counts_tokens(row) || row.temperature > 0);
}

__device__ bool has_top_k(const SampleRow& row, int vocabulary) {
  return row.top_k > 0 && row.top_k < vocabulary;
}

/// Whether the row's first draw is among all of its tokens, so that the first kernel can make it.
__device__ bool draws_from_all(const SampleRow& row, int vocabulary) {
  return row.temperature > 0 && row.min_p <= 0 && !has_top_k(row, vocabulary);
}

__device__ RankKey draw_key(const SampleRow& row, float logit, TokenId token) {
  return rank_key(logit - logf(-logf(row.noise(token))), token);
}

__device__ GroupSummary summarize(const float (&values)[kLaneTokens], bool with_mass) {
  float largest = -INFINITY;
#pragma unroll
  for (const float value : values) largest = fmaxf(largest, value);
  largest = warp_reduce(largest, Largest{});
  if (!with_mass || largest == -INFINITY) return {largest, 0};
  float mass = 0;
#pragma unroll
  for (const float value : values) mass += __expf(value - largest);
  return {largest, warp_reduce(mass, Sum{})};
}

/// Spreads the row's biases for this block's span of tokens over `dense`.
__device__ void gather_biases(const Params& p, const SampleRow& row, float (&dense)[kSpanTokens]) {
  for (int i = threadIdx.x; i < kSpanTokens; i += kSpanThreads) dense[i] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < row.bias_count; i += kSpanThreads) {
    const TokenBias entry = p.call.biases[row.first_bias + i];
    const unsigned offset = entry.token - blockIdx.x * kSpanTokens;
    if (offset < kSpanTokens) dense[offset] = entry.bias;
  }
  __syncthreads();
}

__device__ float penalized(const SampleRow& row, float logit, Appearances appearances) {
  if (appearances == 0) return logit;
  logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
  const int count = appearances & kMaxOutputCount;
  return count > 0 ? logit - (count * row.frequency_penalty + row.presence_penalty) : logit;
}

/// Shapes one logit: steps 3 to 5, without the greedy choice.
__device__ float shaped_logit(const Params& p, const SampleRow& row, const float* biases,
                              float logit, TokenId token) {
  if (row.mask >= 0) {
    const uint32_t* mask = p.call.masks + int64_t{row.mask} * ceil_div(p.vocabulary(), 32);
    if ((mask[token / 32] >> token % 32 & 1) == 0) return -INFINITY;
  }
  if (row.bias_count > 0) logit += biases[token % kSpanTokens];
  if (counts_tokens(row)) logit = penalized(row, logit, p.appearances(row)[token]);
  return row.temperature > 0 ? logit / fmaxf(row.temperature, kLeastTemperature) : logit;
}

/// Runs first, on all SMs, with a warp for each group of each row: it shapes the logits, and writes
/// the summaries of the group and, where it can, its winning draw.
__global__ void __launch_bounds__(kSpanThreads) summarize_kernel(const __grid_constant__ Params p) {
  __shared__ float biases[kSpanTokens];
  let_next_start();
  wait_for_inputs();
  const int vocabulary = p.vocabulary();
  const int group = blockIdx.x * kSpanGroups + threadIdx.x / kWarpSize;
  float values[kLaneTokens];
  load_group(p.logits(p.first_row + blockIdx.y), vocabulary, group, values);
  const SampleRow row = p.call.rows.device[p.first_row + blockIdx.y];
  if (row.bias_count > 0) gather_biases(p, row, biases);
  if (group * kGroupTokens >= vocabulary) return;

  const RowScratch scratch(p.scratch, vocabulary, blockIdx.y);
  const bool writes = threadIdx.x % kWarpSize == 0;
  // A NaN or infinite logit becomes +infinity, so that the largest logit reveals it.
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    if (lane_token(group, i) < vocabulary && !isfinite(values[i])) values[i] = INFINITY;
  }
  const GroupSummary raw = summarize(values, row.top_logprobs >= 0);
  if (writes) scratch.raw_summaries[group] = raw;
  if (!is_shaped(row)) return;

#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    const TokenId token = lane_token(group, i);
    if (token < vocabulary) values[i] = shaped_logit(p, row, biases, values[i], token);
  }
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) scratch.shaped[lane_token(group, i)] = values[i];
  const bool draws = draws_from_all(row, vocabulary);
  const GroupSummary shaped = summarize(values, draws);
  if (writes) scratch.shaped_summaries[group] = shaped;
  if (!draws) return;

  RankKey best = 0;
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    if (values[i] >= kLowestLogit) best = max(best, draw_key(row, values[i], lane_token(group, i)));
  }
  best = warp_reduce(best, Largest{});
  if (writes) scratch.draws[group] = best;
}

__device__ float just_above(float value) { return nextafterf(value, INFINITY); }

__device__ TokenId first_token_from(const GroupedLogits& logits, float floor) {
  RankKey best = 0;
  logits.for_tokens(floor, [&](float, TokenId token) { best = max(best, rank_key(0, token)); });
  return token_of(block_reduce(best, Largest{}));
}

/// The least logit that min_p and top_k keep (steps 6 and 7).
__device__ float least_kept(const SampleRow& row, const GroupedLogits& logits, float largest) {
  float floor = kLowestLogit;
  if (row.min_p > 0) floor = fmaxf(floor, fminf(largest, largest + logf(row.min_p)));
  if (has_top_k(row, logits.vocabulary)) {
    floor = fmaxf(floor, value_of(logits.threshold(row.top_k, true)));
  }
  return floor;
}

/// Draws a token (steps 6 to 9). Top-p is done by rejection, without sorting: a winner outside the
/// nucleus rules out every token that is no likelier, and the same noise then picks among the
/// others. Each such round halves the remaining probability on average.
__device__ TokenId draw(const SampleRow& row, const GroupedLogits& logits, const RankKey* draws,
                        float largest) {
  float floor = least_kept(row, logits, largest);
  bool from_all = draws_from_all(row, logits.vocabulary);
  float nucleus = 0;
  if (row.top_p < 1) {
    nucleus = row.top_p * (from_all ? logits.mass(largest) : logits.mass_from(floor, largest));
  }
  for (;; from_all = false) {
    RankKey best = 0;
    if (from_all) {
      logits.for_groups([&](int group) { best = max(best, draws[group]); });
    } else {
      logits.for_tokens(floor, [&](float logit, TokenId token) {
        best = max(best, draw_key(row, logit, token));
      });
    }
    const TokenId winner = token_of(block_reduce(best, Largest{}));
    const float logit = logits.logits[winner];
    if (row.top_p >= 1 || logit == largest) return winner;
    floor = just_above(logit);
    if (logits.mass_from(floor, largest) < nucleus) return winner;
  }
}

__device__ TokenId choose(const SampleRow& row, const GroupedLogits& raw, float raw_largest,
                          const RowScratch& scratch) {
  const GroupedLogits shaped{scratch.shaped, scratch.shaped_summaries, raw.vocabulary};
  const GroupedLogits logits = is_shaped(row) ? shaped : raw;
  const float largest = is_shaped(row) ? shaped.largest() : raw_largest;
  if (largest == -INFINITY) return 0;
  if (row.temperature > 0 && largest != INFINITY) return draw(row, logits, scratch.draws, largest);
  return first_token_from(logits, largest);
}

/// A bitonic sort in which every comparison points the same way, so that any count will do.
__device__ void sort_likeliest_first(TokenLogprob* entries, int count) {
  for (int size = 2; size / 2 < count; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int i = threadIdx.x; i < count; i += kSearchThreads) {
        const int partner = i ^ (distance == size / 2 ? size - 1 : distance);
        if (partner < i || partner >= count) continue;
        const TokenLogprob a = entries[i];
        const TokenLogprob b = entries[partner];
        if (rank_key(a.logprob, a.token) > rank_key(b.logprob, b.token)) continue;
        entries[i] = b;
        entries[partner] = a;
      }
      __syncthreads();
    }
  }
}

/// Lists the `count` largest logits in order.
__device__ void list_largest(const GroupedLogits& logits, int count, TokenLogprob* entries) {
  __shared__ int listed;
  if (threadIdx.x == 0) listed = 0;
  const RankKey threshold = logits.threshold(count, false);
  logits.for_tokens(value_of(threshold), [&](float logit, TokenId token) {
    if (rank_key(logit, token) >= threshold) entries[atomicAdd(&listed, 1)] = {token, logit};
  });
  __syncthreads();
  sort_likeliest_first(entries, count);
}

__device__ void add_logprobs(const GroupedLogits& raw, float largest, int count, TokenLogprob* top,
                             SampleResult& result) {
  const float log_mass = logf(raw.mass(largest));
  const float logit = raw.logits[result.token];
  result.logprob = logit - largest - log_mass;
  int larger = 0;
  raw.for_tokens(just_above(logit), [&](float, TokenId) { ++larger; });
  result.rank = 1 + block_reduce(larger, Sum{});
  if (count == 0) return;
  list_largest(raw, count, top);
  for (int i = threadIdx.x; i < count; i += kSearchThreads) {
    top[i].logprob = top[i].logprob - largest - log_mass;
  }
}

__device__ void remember(const Params& p, const SampleRow& row, TokenId token) {
  if (row.state_row >= 0) p.state.latest[row.state_row] = token;
  if (!counts_tokens(row)) return;
  Appearances& appearances = p.appearances(row)[token];
  if ((appearances & kMaxOutputCount) < kMaxOutputCount) ++appearances;
}

/// Runs second, with a block for each row: it searches the summaries for the row's token and
/// logprobs, and records the token in the SamplerState.
__global__ void __launch_bounds__(kSearchThreads) choose_kernel(const __grid_constant__ Params p) {
  let_next_start();
  wait_for_inputs();
  const int index = p.first_row + blockIdx.x;
  const SampleRow row = p.call.rows.device[index];
  const RowScratch scratch(p.scratch, p.vocabulary(), blockIdx.x);
  const GroupedLogits raw{p.logits(index), scratch.raw_summaries, p.vocabulary()};
  const float largest = raw.largest();

  SampleResult result{.finite = largest != INFINITY};
  if (result.finite) {
    result.token = row.scored_token >= 0 ? row.scored_token : choose(row, raw, largest, scratch);
    if (row.top_logprobs >= 0) {
      TokenLogprob* top = p.call.top + int64_t{index} * p.call.top_stride;
      add_logprobs(raw, largest, row.top_logprobs, top, result);
    }
  }
  if (threadIdx.x == 0) {
    p.call.results[index] = result;
    remember(p, row, result.token);
  }
}

/// The least logit that steps 6 to 8 keep, by bisection.
__device__ float nucleus_edge(const SampleRow& row, const GroupedLogits& logits, float largest) {
  const float floor = least_kept(row, logits, largest);
  if (row.top_p >= 1) return floor;
  const float nucleus = row.top_p * logits.mass_from(floor, largest);
  float low = fmaxf(floor, largest - kNegligibleGap);
  float high = just_above(largest);
  for (;;) {
    const float middle = low + (high - low) / 2;
    if (!(low < middle && middle < high)) return low;
    (logits.mass_from(middle, largest) >= nucleus ? low : high) = middle;
  }
}

/// Runs third, with a block for each row, if the call wants logits or processed logprobs: it writes
/// them over the raw logprobs of `choose_kernel`.
__global__ void __launch_bounds__(kSearchThreads) report_kernel(const __grid_constant__ Params p) {
  let_next_start();
  wait_for_inputs();
  const int index = p.first_row + blockIdx.x;
  const SampleRow row = p.call.rows.device[index];
  SampleResult result = p.call.results[index];
  if (row.top_logprobs < 0 || !result.finite) return;

  const RowScratch scratch(p.scratch, p.vocabulary(), blockIdx.x);
  const bool shaped = p.call.report.processed && is_shaped(row);
  const GroupedLogits logits{shaped ? scratch.shaped : p.logits(index),
                             shaped ? scratch.shaped_summaries : scratch.raw_summaries,
                             p.vocabulary()};
  const float largest = logits.largest();
  const float own = logits.logits[result.token];
  float floor = kLowestLogit;
  if (shaped && row.temperature > 0 && isfinite(largest)) {
    floor = fminf(nucleus_edge(row, logits, largest), own);
  }
  const float base = p.call.report.logits ? 0 : largest + logf(logits.mass_from(floor, largest));
  int kept = 0;
  int larger = 0;
  logits.for_tokens(floor, [&](float logit, TokenId) {
    ++kept;
    larger += logit > own;
  });
  const int count = min(row.top_logprobs, block_reduce(kept, Sum{}));
  result.rank = 1 + block_reduce(larger, Sum{});
  result.logprob = own - base;
  if (threadIdx.x == 0) p.call.results[index] = result;

  TokenLogprob* top = p.call.top + int64_t{index} * p.call.top_stride;
  if (count > 0) list_largest(logits, count, top);
  for (int i = threadIdx.x; i < row.top_logprobs; i += kSearchThreads) {
    top[i].logprob = i < count ? top[i].logprob - base : -INFINITY;
  }
}

}  // namespace

void prepare_sampling(Context& context, const Sampler::Spec& spec) {
  context.prepare(summarize_kernel);
  context.prepare(choose_kernel);
  context.prepare(report_kernel);
  const int rows = std::min(spec.max_rows, kRowsPerLaunch);
  context.reserve_scratch(rows * RowScratch::bytes(spec.vocabulary));
}

void run_sampling(const Context& context, const SamplerState& state, const Sampler::Call& call) {
  const int spans = ceil_div(call.logits.cols, kSpanTokens);
  for (int first = 0; first < call.logits.rows; first += kRowsPerLaunch) {
    const int rows = std::min(kRowsPerLaunch, call.logits.rows - first);
    const Params params{call, state, context.scratch(), first};
    context.launch(summarize_kernel, {.grid = dim3(spans, rows), .block = kSpanThreads}, params);
    context.launch(choose_kernel, {.grid = dim3(rows), .block = kSearchThreads}, params);
    if (call.report.processed || call.report.logits) {
      context.launch(report_kernel, {.grid = dim3(rows), .block = kSearchThreads}, params);
    }
  }
}

}  // namespace foveal::cuda
