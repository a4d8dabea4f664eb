#include "engine/replica_set.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "engine/backlog.h"
#include "engine/replica_router.h"
#include "engine/validation.h"
#include "kernel_check/kernel_check.h"

namespace foveal {
namespace {

using Replicas = std::vector<std::unique_ptr<Engine>>;

/// GPUs may differ in their free memory, and a request must fit wherever it is sent.
ModelInfo info_of_shortest(const Replicas& replicas) {
  const auto context = [](const auto& replica) { return replica->info().max_model_len; };
  return (*std::ranges::min_element(replicas, {}, context))->info();
}

ReplicaRouter router_for(const Replicas& replicas) {
  std::vector<int64_t> cache_tokens;
  cache_tokens.reserve(replicas.size());
  for (const auto& replica : replicas) cache_tokens.push_back(replica->info().cache_tokens);
  return ReplicaRouter(cache_tokens);
}

SchedulerStats total_stats(const Replicas& replicas) {
  SchedulerStats total;
  for (const auto& replica : replicas) {
    const SchedulerStats stats = replica->stats();
    total.running += stats.running;
    total.waiting += stats.waiting;
    total.deferred += stats.deferred;
    total.held_pages += stats.held_pages;
    total.held_encoder_rows += stats.held_encoder_rows;
    total.held_share += stats.held_share / static_cast<double>(replicas.size());
    total.preemptions += stats.preemptions;
    total.prefix_queried_tokens += stats.prefix_queried_tokens;
    total.prefix_hit_tokens += stats.prefix_hit_tokens;
    total.encoded_items += stats.encoded_items;
    total.drafts.add(stats.drafts);
    total.step_tokens += stats.step_tokens;
    for (size_t i = 0; i < total.steps.size(); ++i) total.steps[i] += stats.steps[i];
  }
  return total;
}

/// The engine that routes requests to replicas. It has no thread of its own. Its lock may be held
/// while a replica's is taken, since a replica holds none while it calls a sink.
class ReplicaSet : public Engine {
 public:
  ReplicaSet(Replicas replicas, const EngineOptions& options)
      : replicas_(std::move(replicas)),
        info_(info_of_shortest(replicas_)),
        seed_(options.seed),
        router_(router_for(replicas_)),
        backlog_({options.max_num_queued_reqs, options.max_num_queued_tokens}) {}

  ~ReplicaSet() override { stop(); }

  void stop() final {
    {
      const std::lock_guard lock(mutex_);
      if (!failure_while_locked()) failure_ = "the server is shutting down";
    }
    for (const auto& replica : replicas_) replica->stop();
  }

  const ModelInfo& info() const override { return info_; }

  std::vector<const Engine*> replicas() const override {
    std::vector<const Engine*> all;
    all.reserve(replicas_.size());
    for (const auto& replica : replicas_) all.push_back(replica.get());
    return all;
  }

  void validate(const Prompt& prompt, const SamplingParams& params) const override {
    validate_request(prompt, params, info_);  // Here, so that an error names the set's limit.
    for (const auto& replica : replicas_) replica->validate(prompt, params);
  }

  void require_room(int64_t sequences, int64_t pending) override {
    const std::lock_guard lock(mutex_);
    require_room_while_locked(sequences, pending);
  }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    for (const Submission& submission : submissions) {
      FOVEAL_CHECK(submission.replica.value_or(0) >= 0 && submission.replica < size());
      validate(*submission.prompt, submission.params);
    }
    admit(submissions);

    std::vector<RequestId> ids;
    for (auto first = submissions.begin(); first != submissions.end();) {
      const auto end = std::find_if(first, submissions.end(), [&](const Submission& other) {
        return other.prompt != first->prompt || other.replica != first->replica;
      });
      dispatch({first, end}, ids);
      first = end;
    }
    return ids;
  }

  void cancel(RequestId id) override { replicas_[id % size()]->cancel(id / size()); }

  bool reset_prefix_cache() override {
    bool all = true;
    for (int i = 0; i < size(); ++i) {
      const bool done = replicas_[i]->reset_prefix_cache();
      all &= done;
      const std::lock_guard lock(mutex_);
      if (done) router_.forget(i);
    }
    return all;
  }

  std::optional<std::string> failure() const override {
    const std::lock_guard lock(mutex_);
    return failure_while_locked();
  }

  SchedulerStats stats() const override {
    SchedulerStats total = total_stats(replicas_);
    const std::lock_guard lock(mutex_);
    total.rejected_for_requests = backlog_.rejected_for_requests();
    total.rejected_for_tokens = backlog_.rejected_for_tokens();
    return total;
  }

 private:
  /// Stands between a replica and the sink of one sequence.
  struct Relay {
    Sink sink;
    int replica = 0;
    int queued_tokens = 0;  // These two count until its first update.
    int new_tokens = 0;
  };

  int size() const { return static_cast<int>(replicas_.size()); }

  /// A replica's ids start at 1, so 0 stands for a sequence that it never took.
  RequestId shared_id(int replica, RequestId id) const { return id * size() + replica; }

  const std::optional<std::string>& failure_while_locked() const {
    for (int i = 0; i < size() && !failure_; ++i) {
      if (const auto reason = replicas_[i]->failure()) {
        failure_ = fmt::format("replica {} failed: {}", i, *reason);
      }
    }
    return failure_;
  }

  void require_room_while_locked(int64_t sequences, int64_t pending = 0) {
    if (failure_while_locked()) {
      throw RequestError(RequestError::Kind::kUnavailable, "", "the engine has stopped: {}",
                         *failure_);
    }
    backlog_.require_room(sequences, pending);
  }

  /// Seeds are drawn here, since each replica would draw the same ones.
  void admit(std::span<Submission> submissions) {
    const std::lock_guard lock(mutex_);
    require_room_while_locked(std::ssize(submissions));
    for (Submission& submission : submissions) {
      ++admitted_;
      if (!submission.params.seed) submission.params.seed = random_bits(seed_, admitted_);
      backlog_.add(submission.prompt->size());
    }
  }

  /// Sends the choices of one prompt to one replica, which computes the prompt once.
  void dispatch(std::span<Submission> choices, std::vector<RequestId>& ids) {
    const ReplicaRouter::Key key(*choices.front().prompt);
    std::unique_lock lock(mutex_);
    auto [replica, new_tokens] =
        router_.route(key, static_cast<int>(choices.size()), choices.front().replica);
    lock.unlock();

    std::vector<std::shared_ptr<Relay>> relays;
    relays.reserve(choices.size());
    for (Submission& choice : choices) {
      relays.push_back(std::make_shared<Relay>(std::move(choice.sink), replica, key.tokens,
                                               std::exchange(new_tokens, 0)));
      choice.replica.reset();
      choice.sink = [this, relay = relays.back()](RequestUpdate update) {
        pass_on(*relay, std::move(update));
      };
    }
    try {
      std::vector<Submission> own(std::move_iterator(choices.begin()),
                                  std::move_iterator(choices.end()));
      for (const RequestId id : replicas_[replica]->submit(std::move(own))) {
        ids.push_back(shared_id(replica, id));
      }
    } catch (const RequestError& error) {
      // It has stopped since the admission. Other prompts may be running, so these fail as if it
      // had stopped a moment later.
      for (const auto& relay : relays) {
        ids.push_back(shared_id(replica, 0));
        pass_on(*relay, {.finish = FinishReason::kError, .error = error.what()});
      }
    }
  }

  void pass_on(Relay& relay, RequestUpdate update) {
    // Free the place before calling the sink, so that a client with its reply can send another
    // request.
    if (update.finish || relay.queued_tokens > 0) {
      const int ended = update.finish ? 1 : 0;
      const std::lock_guard lock(mutex_);
      backlog_.remove(ended, std::exchange(relay.queued_tokens, 0));
      router_.release(relay.replica, ended, std::exchange(relay.new_tokens, 0));
      if (update.finish == FinishReason::kError && replicas_[relay.replica]->failure()) {
        update.error = *failure_while_locked();
      }
    }
    update.id = shared_id(relay.replica, update.id);
    update.replica = relay.replica;
    relay.sink(std::move(update));
  }

  Replicas replicas_;
  ModelInfo info_;
  uint64_t seed_;

  mutable std::mutex mutex_;  // Guards all that follows.
  ReplicaRouter router_;
  Backlog backlog_;
  uint64_t admitted_ = 0;
  mutable std::optional<std::string> failure_;  // The first, which stopping the rest must not hide.
};

}  // namespace

std::unique_ptr<Engine> start_replicas(const EngineOptions& options, const ReplicaLoader& load) {
  Replicas replicas(options.data_parallel_size);
  in_parallel(options.data_parallel_size, [&](int index) {
    try {
      replicas[index] = load(index);
    } catch (const KernelMismatch&) {
      throw;  // All replicas start again, with other kernels.
    } catch (const Error& error) {
      throw LoadError("replica {} cannot start: {}", index, error.what());
    }
  });
  return std::make_unique<ReplicaSet>(std::move(replicas), options);
}

}  // namespace foveal
