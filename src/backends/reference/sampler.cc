#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace foveal::reference {
namespace {

constexpr int kMaxCount = 32767;

/// For each token in the prompt or the output, how often it is in the output.
using Counts = std::map<TokenId, int>;

void count(Counts& counts, TokenId token) {
  counts[token] = std::min(counts[token] + 1, kMaxCount);
}

TokenId first_largest(const Row& values) {
  return static_cast<TokenId>(std::ranges::max_element(values) - values.begin());
}

double log_sum_exp(const Row& logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

Row descending(Row values) {
  std::ranges::sort(values, std::greater());
  return values;
}

void drop_below(double threshold, Row& logits) {
  std::ranges::replace_if(logits, [&](double logit) { return logit < threshold; }, -INFINITY);
}

/// The smallest logit that top_p keeps.
double nucleus_threshold(const Row& logits, double top_p) {
  const Row sorted = descending(logits);
  const double normalizer = log_sum_exp(logits);
  double held = 0;
  for (const double logit : sorted) {
    held += std::exp(logit - normalizer);
    if (held >= top_p) return logit;
  }
  return sorted.back();
}

void constrain(const Sampler::Call& call, const SampleRow& row, Row& logits) {
  const int vocabulary = call.logits.cols;
  if (row.mask >= 0) {
    const uint32_t* mask = call.masks + row.mask * ceil_div(vocabulary, 32);
    for (TokenId token = 0; token < vocabulary; ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) == 0) logits[token] = -INFINITY;
    }
  }
  for (int i = row.first_bias; i < row.first_bias + row.bias_count; ++i) {
    logits[call.biases[i].token] += call.biases[i].bias;
  }
}

void penalize(const SampleRow& row, const Counts& counts, Row& logits) {
  for (const auto& [token, times] : counts) {
    if (token >= std::ssize(logits)) continue;
    double& logit = logits[token];
    logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
    if (times > 0) logit -= times * double{row.frequency_penalty} + row.presence_penalty;
  }
}

void temper(const SampleRow& row, Row& logits) {
  const TokenId likeliest = first_largest(logits);
  if (row.temperature == 0 || std::isinf(logits[likeliest])) return;
  for (double& logit : logits) logit /= row.temperature;
  if (row.min_p > 0) drop_below(logits[likeliest] + std::log(double{row.min_p}), logits);
  if (row.top_k > 0 && row.top_k < std::ssize(logits)) {
    drop_below(descending(logits)[row.top_k - 1], logits);
  }
  if (row.top_p < 1) drop_below(nucleus_threshold(logits, row.top_p), logits);
}

TokenId choose(const SampleRow& row, Row logits) {
  for (TokenId token = 0; row.temperature > 0 && token < std::ssize(logits); ++token) {
    logits[token] -= std::log(-std::log(double{row.noise(token)}));
  }
  return first_largest(logits);
}

void report_logprobs(const Row& logits, bool normalize, SampleResult& result,
                     std::span<TokenLogprob> top) {
  const double normalizer = normalize ? log_sum_exp(logits) : 0;
  const double own = logits[result.token];
  result.logprob = own - normalizer;
  result.rank = 1 + std::ranges::count_if(logits, [&](double logit) { return logit > own; });
  if (top.empty()) return;
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](TokenId token) { return logits[token]; });
  for (size_t i = 0; i < top.size(); ++i) {
    top[i] = {order[i], static_cast<float>(logits[order[i]] - normalizer)};
  }
}

class ReferenceSampler final : public Sampler {
 public:
  explicit ReferenceSampler(const Spec& spec)
      : spec_(spec), latest_(spec.state_rows), counts_(spec.state_rows) {}

  const TokenId* latest_tokens() const override { return latest_.data(); }

  void start_row(int state_row, std::span<const TokenId> prompt,
                 std::span<const TokenId> output) override {
    Counts& counts = counts_.at(state_row);
    counts.clear();
    for (const TokenId token : prompt) counts[token] = 0;
    for (const TokenId token : output) count(counts, token);
  }

  void run(const Call& call) override {
    FOVEAL_CHECK(call.logits.rows <= spec_.max_rows && call.logits.cols == spec_.vocabulary);
    for (int i = 0; i < call.logits.rows; ++i) {
      const SampleRow& row = call.rows.host[i];
      call.results[i] = sample(call, i);
      if (row.state_row < 0) continue;
      latest_.at(row.state_row) = call.results[i].token;
      if (row.penalizes()) count(counts_[row.state_row], call.results[i].token);
    }
  }

 private:
  SampleResult sample(const Call& call, int index) const {
    const SampleRow& row = call.rows.host[index];
    const Row logits = load_row(call.logits, index);
    if (!std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) return {};

    SampleResult result{.token = row.scored_token, .finite = 1};
    Row adjusted = logits;
    if (row.scored_token < 0) {
      constrain(call, row, adjusted);
      if (row.penalizes()) penalize(row, counts_.at(row.state_row), adjusted);
      temper(row, adjusted);
      result.token = choose(row, adjusted);
    }
    if (row.top_logprobs >= 0) {
      TokenLogprob* top = call.top + int64_t{index} * call.top_stride;
      report_logprobs(call.report.processed ? adjusted : logits, !call.report.logits, result,
                      {top, top + row.top_logprobs});
    }
    return result;
  }

  Spec spec_;
  std::vector<TokenId> latest_;
  std::vector<Counts> counts_;
};

}  // namespace

std::unique_ptr<Sampler> make(const Sampler::Spec& spec, const Backend::Traits& /*traits*/) {
  return std::make_unique<ReferenceSampler>(spec);
}

}  // namespace foveal::reference
