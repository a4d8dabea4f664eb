#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/logits.h"
#include "backends/cpu/ops.h"
#include "backends/host/memory.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

/// 0 for a token that a sequence does not hold, or else 1 + its count in the output.
using Tally = uint16_t;

constexpr int kMaxTally = 1 + 32767;

void count(Tally& tally) { tally = std::clamp(tally + 1, 2, kMaxTally); }

void apply_mask(const uint32_t* mask, std::span<float> logits) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const size_t size = std::min<size_t>(32, logits.size() - first);
    uint32_t banned = ~mask[first / 32] & (~0u >> (32 - size));
    if (banned == ~0u) {
      std::fill_n(&logits[first], 32, -INFINITY);
      continue;
    }
    for (; banned != 0; banned &= banned - 1) logits[first + std::countr_zero(banned)] = -INFINITY;
  }
}

void apply_penalties(const SampleRow& row, const Tally* tallies, std::span<float> logits) {
  for (size_t token = 0; token < logits.size(); ++token) {
    if (tallies[token] == 0) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
    const int times = tallies[token] - 1;
    if (times > 0) logit -= times * row.frequency_penalty + row.presence_penalty;
  }
}

/// Each task samples one row.
class CpuSampler final : public Sampler {
 public:
  CpuSampler(Context& context, const Spec& spec)
      : context_(context),
        vocabulary_(spec.vocabulary),
        latest_(spec.state_rows),
        tallies_(allocate_host_memory(latest_.size() * vocabulary_ * sizeof(Tally))) {
    context.reserve_thread_scratch(vocabulary_ * (sizeof(TokenLogprob) + sizeof(float)));
  }

  const TokenId* latest_tokens() const override { return latest_.data(); }

  void start_row(int state_row, std::span<const TokenId> prompt,
                 std::span<const TokenId> output) override {
    Tally* tallies = tallies_of(state_row);
    std::memset(tallies, 0, vocabulary_ * sizeof(Tally));
    // A prompt may hold ids that the model embeds but cannot produce.
    const auto known = [&](TokenId token) { return static_cast<size_t>(token) < vocabulary_; };
    for (const TokenId token : prompt) {
      if (known(token)) tallies[token] = 1;
    }
    for (const TokenId token : output) {
      if (known(token)) count(tallies[token]);
    }
  }

  void run(const Call& call) override {
    FOVEAL_CHECK(static_cast<size_t>(call.logits.cols) == vocabulary_);
    context_.pool().run(call.logits.rows, [&](int index, int thread) {
      const SampleRow& row = call.rows.host[index];
      const SampleResult result =
          sample(call, index, context_.thread_scratch<TokenLogprob>(thread));
      call.results[index] = result;
      if (row.state_row < 0) return;
      latest_.at(row.state_row) = result.token;
      if (row.penalizes()) count(tallies_of(row.state_row)[result.token]);
    });
  }

 private:
  Tally* tallies_of(int state_row) const {
    FOVEAL_CHECK(state_row >= 0 && state_row < std::ssize(latest_));
    return reinterpret_cast<Tally*>(tallies_.get()) + state_row * vocabulary_;
  }

  SampleResult sample(const Call& call, int index, TokenLogprob* scratch) const {
    const SampleRow& row = call.rows.host[index];
    const std::span<const float> values(row_of(call.logits, index), vocabulary_);
    const Logits logits(context_.kernels(), values, scratch);
    if (!logits.finite()) return {};

    SampleResult result{.finite = 1};
    const bool processed = call.report.processed && row.top_logprobs >= 0 && row.scored_token < 0;
    const std::span adjusted(reinterpret_cast<float*>(scratch + vocabulary_), vocabulary_);
    if (row.scored_token >= 0) {
      result.token = row.scored_token;
    } else if (row.mask >= 0 || row.bias_count > 0 || row.penalizes() || processed) {
      std::ranges::copy(values, adjusted.begin());
      adjust(call, row, adjusted);
      const Logits shaped(context_.kernels(), adjusted, scratch);
      result.token = shaped.choose(row);
      if (processed && row.temperature > 0) {
        const float floor = std::min(shaped.least_kept(row), adjusted[result.token]);
        for (float& logit : adjusted) logit = logit < floor ? -INFINITY : logit / row.temperature;
      }
    } else {
      result.token = logits.choose(row);
    }
    if (row.top_logprobs >= 0) {
      TokenLogprob* top = call.top + int64_t{index} * call.top_stride;
      (processed ? Logits(context_.kernels(), adjusted, scratch) : logits)
          .report(!call.report.logits, result, {top, top + row.top_logprobs});
    }
    return result;
  }

  void adjust(const Call& call, const SampleRow& row, std::span<float> logits) const {
    if (row.mask >= 0)
      apply_mask(call.masks + row.mask * ceil_div<size_t>(vocabulary_, 32), logits);
    for (int i = 0; i < row.bias_count; ++i) {
      const TokenBias& bias = call.biases[row.first_bias + i];
      logits[bias.token] += bias.bias;
    }
    if (row.penalizes()) apply_penalties(row, tallies_of(row.state_row), logits);
  }

  Context& context_;
  size_t vocabulary_;
  std::vector<TokenId> latest_;
  Buffer tallies_;  // [state_rows][vocabulary]
};

}  // namespace

std::unique_ptr<Sampler> make(Context& context, const Sampler::Spec& spec) {
  return std::make_unique<CpuSampler>(context, spec);
}

}  // namespace foveal::cpu
