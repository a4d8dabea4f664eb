#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "scheduler/scheduler.h"

namespace foveal {

/// Runs steps on a model made of hashes. Each token's cache entry is a hash of its input and of all
/// that it reads through the page tables, so one wrong slot, state or encoder row changes every
/// later result. A plan that breaks the contract of step.h throws InternalError.
class FakeRunner {
 public:
  static constexpr int kVocabulary = 12;

  explicit FakeRunner(const SchedulerConfig& config);

  /// What the request gets when it runs alone, one token at a time, with no scheduler.
  static RequestUpdate run_alone(const CacheLayout& layout, const Request& request);

  StepResult run(const StepPlan& plan);

  /// Makes the request compute NaN for its tokens from `index` on.
  void make_non_finite(RequestId id, int index) { non_finite_from_[id] = index; }
  /// Makes the encoder give NaN for this object, though not for others with its key.
  void make_non_finite(std::shared_ptr<const MediaItem> item) {
    non_finite_items_.insert(std::move(item));
  }

 private:
  struct Row {
    RequestId owner = 0;
    TokenId latest = 0;
    std::vector<TokenId> output;  // Stands for the penalty counts.
  };

  void check_step(const StepPlan& plan) const;
  void check_share(const SequenceStep& share) const;
  void copy(const std::vector<PageCopy>& copies);
  void run_encoder(const StepPlan& plan);
  void encode(const EncodeJob& job);
  void poison_new_pages(const SequenceStep& share);
  SequenceResult forward(const SequenceStep& share);
  uint64_t compute(const SequenceStep& share, int index, uint64_t embedding, bool is_draft = false);
  void sample(const SequenceStep& share, uint64_t hidden, SequenceResult& result);

  SchedulerConfig config_;
  std::vector<std::vector<uint64_t>> pages_;  // A value for each token.
  /// For each page, the recurrent states from which a step can start, by the tokens that they hold.
  std::vector<std::map<int, uint64_t>> states_;
  std::vector<uint64_t> encoder_rows_;
  const MediaItem* sliced_item_ = nullptr;  // Whose encoding is paused, and how far it is.
  double sliced_share_ = 0;
  std::vector<Row> rows_;
  std::map<RequestId, int> non_finite_from_;
  std::set<std::shared_ptr<const MediaItem>> non_finite_items_;
};

}  // namespace foveal
