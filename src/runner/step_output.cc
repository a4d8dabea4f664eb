#include "runner/step_output.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"

namespace foveal {

StepOutput::StepOutput(Backend& backend, int rows, int top_entries, int vocabulary)
    : backend_(backend),
      done_(backend.make_event()),
      row_capacity_(rows),
      top_capacity_(top_entries),
      results_(backend.allocate_host(rows * sizeof(SampleResult))),
      top_(backend.allocate_host(top_entries * sizeof(TokenLogprob))),
      logits_(backend.allocate_host(sizeof(float) * kKeptRows * vocabulary)) {}

void StepOutput::begin(int sequences) {
  result_.sequences.assign(sequences, {});
  proposed_.assign(sequences, {});
  kept_rows_ = 0;
}

void StepOutput::keep_logits(Matrix logits, std::vector<Row>& rows) {
  const auto count =
      std::ranges::count_if(rows, [](const Row& row) { return !row.listed.empty(); });
  FOVEAL_CHECK(count <= kKeptRows);
  if (kept_rows_ + count > kKeptRows) {
    catch_up();
    kept_rows_ = 0;
  }
  for (int i = 0; i < std::ssize(rows); ++i) {
    if (rows[i].listed.empty()) continue;
    float* to = reinterpret_cast<float*>(logits_.get()) + int64_t{kept_rows_++} * logits.cols;
    backend_.download(to, logits.at(i), logits.cols * sizeof(float));
    rows[i].logits = to;
  }
}

void StepOutput::add(const Sampler::Call& call, const std::vector<Row>& rows) {
  const size_t entries = rows.size() * call.top_stride;
  if (top_used_ + entries > top_capacity_) catch_up();
  FOVEAL_CHECK(pending_.size() + rows.size() <= row_capacity_ && entries <= top_capacity_);

  backend_.download(results_.get() + pending_.size() * sizeof(SampleResult), call.results,
                    rows.size() * sizeof(SampleResult));
  TokenLogprob* top = reinterpret_cast<TokenLogprob*>(top_.get()) + top_used_;
  if (entries > 0) backend_.download(top, call.top, entries * sizeof(TokenLogprob));
  top_used_ += entries;
  for (const Row& row : rows) {
    pending_.push_back({row, top});
    top += call.top_stride;
  }
}

void StepOutput::catch_up() {
  done_->record();
  drain();
}

bool StepOutput::counts(const Row& row) const {
  const SequenceResult& sequence = result_.sequences[row.sequence];
  if (row.draft == 0) return true;
  if (!sequence.finite || std::ssize(sequence.tokens) != row.draft) return false;
  return sequence.tokens.back() ==
         (row.follows == kPendingToken ? proposed_[row.sequence][row.draft - 1] : row.follows);
}

void StepOutput::end() { done_->record(); }

StepResult StepOutput::wait() {
  drain();
  return std::exchange(result_, {});
}

std::vector<Logprobs::Entry> StepOutput::listed_logprobs(const PendingRow& row,
                                                         Logprobs::Entry chosen) {
  const std::span<const TokenLogprob> top(row.top, row.top_logprobs);
  const auto logprob_of = [&](TokenId token) {
    // Two tokens' logprobs differ as their logits do.
    if (row.logits) return chosen.logprob + (row.logits[token] - row.logits[chosen.token]);
    const auto found = std::ranges::find(top, token, &TokenLogprob::token);
    return found == top.end() ? -INFINITY : found->logprob;
  };
  std::vector<Logprobs::Entry> entries = {chosen};
  for (const TokenId token : row.listed) {
    if (token != chosen.token) entries.push_back({token, logprob_of(token)});
  }
  return entries;
}

void StepOutput::drain() {
  done_->wait();
  const auto* next = reinterpret_cast<const SampleResult*>(results_.get());
  for (const PendingRow& row : pending_) {
    const SampleResult& sample = *next++;
    if (row.proposes) proposed_[row.sequence].push_back(sample.token);
    if (row.proposes || !counts(row)) continue;
    SequenceResult& sequence = result_.sequences[row.sequence];
    if (sample.finite == 0) sequence.finite = false;
    if (!row.scores_prompt) sequence.tokens.push_back(sample.token);
    if (row.top_logprobs < 0) continue;

    Logprobs logprobs{.chosen = {sample.token, sample.logprob}, .rank = sample.rank};
    if (!row.listed.empty() && sample.finite != 0)
      logprobs.top = listed_logprobs(row, logprobs.chosen);
    for (int i = 0; row.listed.empty() && i < row.top_logprobs && row.top[i].logprob != -INFINITY;
         ++i) {
      logprobs.top.push_back({row.top[i].token, row.top[i].logprob});
    }
    (row.scores_prompt ? sequence.scores : sequence.logprobs).push_back(std::move(logprobs));
  }
  pending_.clear();
  top_used_ = 0;
}

}  // namespace foveal
