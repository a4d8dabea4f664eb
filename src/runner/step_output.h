#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/backend.h"
#include "scheduler/step.h"

namespace foveal {

/// Brings one step's tokens and logprobs back from the device. Each step in flight has its own.
class StepOutput {
 public:
  /// Which sequence a row of a sampler call belongs to, and what that asked for.
  struct Row {
    int sequence = 0;
    bool scores_prompt = false;
    int top_logprobs = -1;
    /// If positive, the row's input is its sequence's draft of this number, from 1. Its token
    /// counts only if the row before it counted, and gave the token `follows`.
    int draft = 0;
    std::optional<TokenId> follows;  // kPendingToken stands for what the drafter proposed.
    bool proposes = false;  // The row is the drafter's, and gives the sequence's next draft.
    /// `logprob_token_ids`. They are read from the row's logits, or else found in its whole `top`.
    std::vector<TokenId> listed;
    const float* logits = nullptr;  // Set by `keep_logits`.
  };

  /// The most rows of one call whose logits can be kept.
  static constexpr int kKeptRows = 8;

  /// Reserves buffers for a step's `rows` results, and for `top_entries` top logprobs at a time.
  StepOutput(Backend& backend, int rows, int top_entries, int vocabulary);

  void begin(int sequences);

  /// Enqueues the download of the logits of the rows that list tokens. Call it before the sampler,
  /// which may overwrite them.
  void keep_logits(Matrix logits, std::vector<Row>& rows);

  /// Enqueues the download of a call's outputs. It waits for earlier ones only if they fill the
  /// buffers, which takes thousands of rows of logprobs.
  void add(const Sampler::Call& call, const std::vector<Row>& rows);

  /// Says why a sequence's token must not be used.
  void fail(size_t sequence, const GrammarFailure& why) {
    result_.sequences[sequence].grammar_failure = why;
  }

  /// Blocks until the calls added so far are done, so that `counts` knows their tokens.
  void catch_up();
  bool counts(const Row& row) const;
  TokenId last_token(int sequence) const { return result_.sequences[sequence].tokens.back(); }

  /// Marks the end of the step's work.
  void end();

  /// Blocks until the step is done. Another thread may call it.
  StepResult wait();

 private:
  struct PendingRow : Row {
    const TokenLogprob* top = nullptr;
  };

  void drain();
  static std::vector<Logprobs::Entry> listed_logprobs(const PendingRow& row,
                                                      Logprobs::Entry chosen);

  Backend& backend_;
  std::unique_ptr<Event> done_;
  size_t row_capacity_;
  size_t top_capacity_;
  Buffer results_;
  Buffer top_;
  size_t top_used_ = 0;
  Buffer logits_;
  int kept_rows_ = 0;
  std::vector<PendingRow> pending_;  // One for each entry of `results_` in use.
  StepResult result_;
  std::vector<std::vector<TokenId>> proposed_;  // By sequence.
};

}  // namespace foveal
