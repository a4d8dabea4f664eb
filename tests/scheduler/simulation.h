#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "scheduler/scheduler.h"
#include "tests/scheduler/fake_runner.h"

namespace foveal {

inline constexpr TokenId kPlaceholder = 99;

/// Pictures with the same `name` have the same key. Their rows come in `blocks` equal blocks.
std::shared_ptr<const MediaItem> picture(int name, int rows, bool bidirectional = false,
                                         int blocks = 1);

class PromptBuilder {
 public:
  /// Adds `count` tokens that rise from `first`.
  PromptBuilder& text(int count, TokenId first = 100);
  PromptBuilder& tokens(const std::vector<TokenId>& tokens);
  /// Adds the item's placeholders, with a token between its blocks.
  PromptBuilder& media(const std::shared_ptr<const MediaItem>& item);
  /// Marks all that was added so far as what the next turn will repeat.
  PromptBuilder& stable();
  PromptBuilder& salt(std::string salt);

  int size() const { return prompt_.size(); }
  std::shared_ptr<const Prompt> build() const { return std::make_shared<Prompt>(prompt_); }

 private:
  Prompt prompt_;
};

/// An engine loop around a scheduler and a fake runner.
class Simulation {
 public:
  struct Record {
    RequestUpdate expected;   // From running alone.
    RequestUpdate received;   // All its updates together.
    std::vector<int> chunks;  // The number of tokens in each of its steps.
    int first_start = 0;      // Where its first step began.
    std::weak_ptr<const Request> request;
    int grammar_failure_after = -1;

    /// Whether what it received is what it would have alone or, if it was cut short, a start of it.
    bool is_right() const;
  };

  /// `depth` is the number of steps in flight.
  Simulation(const SchedulerConfig& config, int depth);

  RequestId add(const PromptBuilder& prompt, SamplingParams params = {.max_tokens = 4},
                std::vector<TokenId> end_tokens = {}) {
    return add(prompt.build(), std::move(params), std::move(end_tokens));
  }
  RequestId add(std::shared_ptr<const Prompt> prompt, SamplingParams params,
                std::vector<TokenId> end_tokens = {});
  bool cancel(RequestId id);
  /// Makes the request's grammar allow no token after this many.
  void grammar_failure(RequestId id, int tokens) { records_.at(id).grammar_failure_after = tokens; }
  bool reset_caches() { return scheduler_->reset_caches(); }

  /// Later requests get their own true output as a prediction, once `edit` has changed it.
  void predict(std::function<void(std::vector<TokenId>&)> edit) { edit_ = std::move(edit); }
  void time_steps(std::function<double(int rows, bool verifies)> seconds) {
    seconds_ = std::move(seconds);
  }

  /// Plans a step or completes one. False if there was nothing to do.
  bool tick();
  /// Runs until idle, and checks that every request ended rightly and that nothing is still held.
  void drain();
  /// Adds a request and drains.
  const Record& run(const PromptBuilder& prompt, SamplingParams params = {.max_tokens = 4});

  const Record& record(RequestId id) const { return records_.at(id); }
  SchedulerStats stats() const { return scheduler_->stats(); }
  /// The share of its job that each slice so far had. A row takes about a second to encode.
  const std::vector<double>& slices() const { return slices_; }
  FakeRunner& runner() { return runner_; }

 private:
  void receive(const RequestUpdate& update);

  CacheLayout layout_;
  size_t depth_;
  std::unique_ptr<Scheduler> scheduler_;
  FakeRunner runner_;
  std::deque<StepResult> in_flight_;
  std::map<RequestId, Record> records_;
  std::function<void(std::vector<TokenId>&)> edit_;
  std::function<double(int, bool)> seconds_;
  std::vector<double> slices_;
};

}  // namespace foveal
