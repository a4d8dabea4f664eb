#include <array>
#include <cmath>

#include "kernel_check/op_check.h"

namespace foveal::kernel_check {
namespace {

constexpr int kTopLogprobs = 3;
constexpr int kPenalizedRow = 4;
constexpr int kNanRow = 5;

/// Tokens must be the same, and a logprob is a float32 sum over the vocabulary.
constexpr double kLogprobTolerance = 1e-3;

constexpr std::array<SampleRow, kPeriod> kSampleRows{{
    {.top_logprobs = kTopLogprobs},
    {.seed = 1, .index = 9, .top_logprobs = 0, .temperature = 0.7f, .top_k = 20, .top_p = 0.8f},
    {.seed = 2, .index = 4, .top_logprobs = 0, .temperature = 1.3f, .min_p = 0.1f},
    {.seed = 3, .top_logprobs = 0, .temperature = 1, .top_p = 0.9f},
    {.seed = 4,
     .top_logprobs = 0,
     .mask = 0,
     .bias_count = 2,
     .repetition_penalty = 1.25f,
     .frequency_penalty = 0.5f,
     .presence_penalty = 0.25f,
     .temperature = 1},
    {},
    {},
}};

class SamplerRig {
 public:
  SamplerRig(CheckContext& context, const Sampler::Spec& spec, int most_rows)
      : context_(context), op_(context.backend().make<Sampler>(spec)) {
    context.backend().finish_loading();
    const int vocabulary = spec.vocabulary;
    Table logits = random_table(1, kPeriod, vocabulary, DType::kFloat32, 0, 8);
    logits.row(kNanRow)[vocabulary - 1] = NAN;
    logits.row(kPeriod - 1)[vocabulary - 1] = 9;  // The last token must be able to win.
    logits_ = context.matrix(logits, DType::kFloat32);
    buffer_ = context.matrix(most_rows, vocabulary, DType::kFloat32);

    // The mask allows the even tokens. Two of them have been seen, and are biased so that after
    // their penalties each is about as likely as all the rest together.
    const TokenId last_even = (vocabulary - 1) / 2 * 2;
    prompt_ = {0};
    output_ = {last_even, last_even};
    call_.masks = context.upload(std::vector<uint32_t>(ceil_div(vocabulary, 32), 0x55555555));
    const float likely = 1.25f * (std::log(static_cast<float>(vocabulary)) + 5);
    const float* own = logits.row(kPenalizedRow);
    call_.biases =
        context.upload<TokenBias>({{0, likely - own[0]}, {last_even, likely + 1 - own[last_even]}});
    call_.results = reinterpret_cast<SampleResult*>(context.take(most_rows * sizeof(SampleResult)));
    call_.top = reinterpret_cast<TokenLogprob*>(
        context.take(sizeof(TokenLogprob) * most_rows * kTopLogprobs));
    call_.top_stride = kTopLogprobs;
  }

  /// Samples `count` rows, which cycle through kSampleRows from `first` on.
  void run(int first, int count, bool processed) {
    std::vector<SampleRow> rows;
    for (int i = 0; i < count; ++i) {
      const int kind = (first + i) % kPeriod;
      SampleRow& row = rows.emplace_back(kSampleRows[kind]);
      row.state_row = i;
      if (processed) row.top_logprobs = std::min(row.top_logprobs, 0);
      if (row.penalizes()) op_->start_row(i, prompt_, output_);
      context_.copy_rows(logits_.row_range(kind, 1), buffer_.row_range(i, 1));
    }
    call_.logits = buffer_.row_range(0, count);
    call_.rows = {rows, context_.upload(rows)};
    call_.report.processed = processed;
    op_->run(call_);

    const std::vector<SampleResult> results = read(call_.results, count);
    const std::vector<TokenLogprob> top = read(call_.top, count * kTopLogprobs);
    const std::vector<TokenId> latest = read(op_->latest_tokens(), count);
    for (int i = 0; i < count; ++i) {
      std::vector<float> values;
      const auto add = [&](auto... each) { (values.push_back(static_cast<float>(each)), ...); };
      add(results[i].token, results[i].finite != 0, latest[i]);
      if (rows[i].top_logprobs >= 0) add(results[i].logprob, processed ? 0 : results[i].rank);
      for (int place = 0; place < rows[i].top_logprobs; ++place) {
        add(top[i * kTopLogprobs + place].token, top[i * kTopLogprobs + place].logprob);
      }
      context_.note(at_rows(count), {i, (first + i) % kPeriod + (processed ? kPeriod : 0)}, values);
    }
  }

 private:
  template <class T>
  std::vector<T> read(const T* device, int count) {
    std::vector<T> values(count);
    context_.read(values.data(), device, count * sizeof(T));
    return values;
  }

  CheckContext& context_;
  std::unique_ptr<Sampler> op_;
  Matrix logits_;
  Matrix buffer_;
  std::vector<TokenId> prompt_;
  std::vector<TokenId> output_;
  Sampler::Call call_;
};

}  // namespace

OpCheck make_check(const Sampler::Spec& spec, const Setting& setting) {
  Sampler::Spec own = spec;
  // One row asks for kTopLogprobs tokens, so the vocabulary needs at least that many.
  own.vocabulary = std::max(kTopLogprobs, setting.shortened(spec.vocabulary, 8192));
  const auto expect = [own](CheckContext& context) {
    SamplerRig rig(context, {own.vocabulary, kPeriod, kPeriod}, kPeriod);
    for (const bool processed : {false, true}) rig.run(0, kPeriod, processed);
  };
  // A GPU gives each row fewer blocks where there are many rows.
  const int most = std::min({own.max_rows, own.state_rows, setting.whole ? 140 : kPeriod});
  const auto run = [own, most](CheckContext& context) {
    SamplerRig rig(context, own, most);
    for (int kind = 0; kind < kPeriod; ++kind) rig.run(kind, 1, false);
    rig.run(0, most, false);
    // These logprobs show what the filters and penalties did, which one token seldom does.
    const int count = std::min(most, kPeriod);
    for (int kind = 0; kind < kPeriod; kind += count) rig.run(kind, count, true);
  };
  return {expect, run, {.absolute = kLogprobTolerance}};
}

}  // namespace foveal::kernel_check
