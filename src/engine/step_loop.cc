#include "engine/step_loop.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/lookup_texts.h"
#include "engine/validation.h"

namespace foveal {
namespace {

/// As in vLLM: below this, dividing by the temperature risks overflow and changes nothing.
constexpr float kLowestTemperature = 0.01f;

/// An idle device is probed this often, so that /health finds it lost before a request does.
constexpr std::chrono::seconds kIdleProbeInterval{5};

/// While every running sequence waits for a piece of video, the engine looks again this often.
constexpr std::chrono::milliseconds kPiecePollInterval{1};

/// The engine thread alone touches the scheduler, the ranks and the sinks. Other threads leave it
/// messages.
class StepLoop : public Engine {
 public:
  explicit StepLoop(EngineParts parts) : parts_(std::move(parts)), thread_([this] { run(); }) {}

  ~StepLoop() override { stop(); }

  void stop() final {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  const ModelInfo& info() const override { return parts_.info; }

  void validate(const Prompt& prompt, const SamplingParams& params) const override {
    validate_request(prompt, params, parts_.info);
    check_can_finish(parts_.scheduling, prompt, params.max_tokens);
  }

  void require_room(int64_t sequences, int64_t pending) override {
    const std::lock_guard lock(mutex_);
    require_room_while_locked(sequences, pending);
  }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    for (const Submission& submission : submissions)
      validate(*submission.prompt, submission.params);
    std::vector<LookupTexts> texts = index_lookup_texts(submissions, parts_.info);
    std::vector<std::shared_ptr<Request>> requests;
    requests.reserve(submissions.size());
    for (size_t i = 0; i < submissions.size(); ++i) {
      requests.push_back(make_request(submissions[i]));
      requests.back()->lookup_texts = std::move(texts[i]);
    }

    std::vector<RequestId> ids;
    std::unique_lock lock(mutex_);
    require_room_while_locked(std::ssize(requests));
    for (size_t i = 0; i < requests.size(); ++i) {
      Request& request = *requests[i];
      ids.push_back(request.id = next_id_++);
      if (!request.params.seed) request.params.seed = random_bits(parts_.seed, request.id);
      backlog_.add(request.prompt->size());
      Client client{.sink = std::move(submissions[i].sink),
                    .times = {.admitted = Clock::now()},
                    .queued_tokens = request.prompt->size()};
      inbox_.arrivals.push_back({std::move(requests[i]), std::move(client)});
    }
    lock.unlock();
    wake_.notify_one();
    return ids;
  }

  void cancel(RequestId id) override {
    {
      const std::lock_guard lock(mutex_);
      if (!failure_) inbox_.cancellations.push_back(id);
    }
    wake_.notify_one();
  }

  bool reset_prefix_cache() override {
    std::future<bool> done;
    {
      const std::lock_guard lock(mutex_);
      if (failure_) return false;
      done = inbox_.resets.emplace_back().get_future();
    }
    wake_.notify_one();
    return done.get();
  }

  std::optional<std::string> failure() const override {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  SchedulerStats stats() const override {
    const std::lock_guard lock(mutex_);
    SchedulerStats stats = stats_;
    stats.waiting += static_cast<int>(inbox_.arrivals.size());
    stats.rejected_for_requests = backlog_.rejected_for_requests();
    stats.rejected_for_tokens = backlog_.rejected_for_tokens();
    return stats;
  }

  TimeHistogram encoder_times() const override { return parts_.rank_group->encoder_times(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Client {
    Sink sink;
    RequestUpdate::Times times;
    int queued_tokens = 0;  // Its prompt's, until its first update.
  };

  struct Arrival {
    std::shared_ptr<const Request> request;
    Client client;
  };

  struct Inbox {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancellations;
    std::vector<std::promise<bool>> resets;

    bool empty() const { return arrivals.empty() && cancellations.empty() && resets.empty(); }
  };

  void require_room_while_locked(int64_t sequences, int64_t pending = 0) {
    if (failure_) {
      throw RequestError(RequestError::Kind::kUnavailable, "", "the engine has stopped: {}",
                         *failure_);
    }
    backlog_.require_room(sequences, pending);
  }

  std::shared_ptr<Request> make_request(Submission& submission) const {
    auto request =
        std::make_shared<Request>(0, std::move(submission.prompt), std::move(submission.params));
    SamplingParams& params = request->params;
    if (!params.ignore_eos) request->end_tokens = parts_.info.end_tokens;
    if (params.temperature > 0) {
      params.temperature = std::max(params.temperature, kLowestTemperature);
    }
    return request;
  }

  void run() {
    name_thread("foveal-engine");
    try {
      while (read_inbox()) step();
      end_all("the server is shutting down");
    } catch (const std::exception& error) {
      end_all(error.what());
    }
  }

  /// Call it after every change to the scheduler, before any sink is told of the change.
  void publish_stats() {
    const SchedulerStats stats = scheduler_->stats();
    // Warn of the first preemption, and then each time that their count has more than doubled.
    if (stats.preemptions > 2 * reported_preemptions_) {
      reported_preemptions_ = stats.preemptions;
      log::warning(
          "The cache is full, so requests are set aside and recomputed (preemptions: {}); "
          "give the cache more memory or lower --max-num-seqs",
          stats.preemptions);
    }
    const std::lock_guard lock(mutex_);
    stats_ = stats;
  }

  /// Sleeps while there is nothing to do. False once the engine should stop.
  bool read_inbox() {
    Inbox inbox;
    {
      std::unique_lock lock(mutex_);
      const auto is_needed = [&] {
        return stopping_ || in_flight_ > 0 || !clients_.empty() || !inbox_.empty();
      };
      while (!wake_.wait_for(lock, kIdleProbeInterval, is_needed)) {
        lock.unlock();
        parts_.rank_group->probe();
        lock.lock();
      }
      if (stopping_) return false;
      std::swap(inbox, inbox_);
      stats_.waiting += static_cast<int>(inbox.arrivals.size());
    }
    for (Arrival& arrival : inbox.arrivals)
      clients_[arrival.request->id] = std::move(arrival.client);
    for (Arrival& arrival : inbox.arrivals) scheduler_->add(std::move(arrival.request));
    for (const RequestId id : inbox.cancellations) {
      if (!scheduler_->cancel(id)) continue;
      publish_stats();
      deliver({.id = id, .finish = FinishReason::kCancelled});
    }
    for (RequestUpdate& update : scheduler_->end_undecodable()) {
      publish_stats();
      deliver(std::move(update));
    }
    for (std::promise<bool>& reset : inbox.resets) reset.set_value(scheduler_->reset_caches());
    return true;
  }

  /// Submits one step if another may be in flight, or else waits for one; the inbox is read in
  /// between.
  void step() {
    if (in_flight_ < parts_.steps_in_flight) {
      if (std::shared_ptr<const StepPlan> plan = scheduler_->plan()) {
        note_first_steps(*plan);
        parts_.rank_group->submit(std::move(plan));
        ++in_flight_;
        publish_stats();
        return;
      }
    }
    if (in_flight_ == 0) {
      if (clients_.empty()) return;
      FOVEAL_CHECK(scheduler_->is_decoding_media());
      std::unique_lock lock(mutex_);
      wake_.wait_for(lock, kPiecePollInterval, [&] { return stopping_ || !inbox_.empty(); });
      return;
    }
    --in_flight_;
    StepResult result = parts_.rank_group->collect();
    const Clock::time_point now = Clock::now();
    result.seconds =
        std::chrono::duration<double>(now - std::exchange(last_step_end_, now)).count();
    std::vector<RequestUpdate> updates = scheduler_->complete(std::move(result));
    publish_stats();
    for (RequestUpdate& update : updates) deliver(std::move(update));
  }

  void note_first_steps(const StepPlan& plan) {
    for (const SequenceStep& sequence : plan.sequences) {
      Clock::time_point& first_step = clients_.at(sequence.request->id).times.first_step;
      if (first_step == Clock::time_point()) first_step = Clock::now();
    }
  }

  void deliver(RequestUpdate update) {
    const RequestId id = update.id;
    const bool last = update.finish.has_value();
    Client& client = clients_.at(id);
    // Free the place before calling the sink, so that a client with its reply can send another
    // request.
    if (last || client.queued_tokens > 0) {
      const std::lock_guard lock(mutex_);
      backlog_.remove(last ? 1 : 0, std::exchange(client.queued_tokens, 0));
    }
    update.times = client.times;
    update.times.now = Clock::now();
    try {
      client.sink(std::move(update));
    } catch (const std::exception& error) {
      log::error("Request {} could not take its tokens: {}", id, error.what());
      if (!last) cancel(id);
    }
    if (last) clients_.erase(id);
  }

  void end_all(const std::string& reason) {
    {
      const std::lock_guard lock(mutex_);
      failure_ = reason;
      for (Arrival& arrival : inbox_.arrivals)
        clients_[arrival.request->id] = std::move(arrival.client);
      for (std::promise<bool>& reset : inbox_.resets) reset.set_value(false);
      inbox_ = {};
    }
    while (!clients_.empty()) {
      deliver({.id = clients_.begin()->first, .finish = FinishReason::kError, .error = reason});
    }
  }

  EngineParts parts_;
  std::unique_ptr<Scheduler> scheduler_ = Scheduler::create(parts_.scheduling);
  std::unordered_map<RequestId, Client> clients_;
  int in_flight_ = 0;
  Clock::time_point last_step_end_;
  int64_t reported_preemptions_ = 0;

  mutable std::mutex mutex_;  // Guards all from here to the thread.
  std::condition_variable wake_;
  Inbox inbox_;
  Backlog backlog_{parts_.queue_limits};
  RequestId next_id_ = 1;
  bool stopping_ = false;
  std::optional<std::string> failure_;
  SchedulerStats stats_;

  std::thread thread_;
};

}  // namespace

std::unique_ptr<Engine> start_engine(EngineParts parts) {
  return std::make_unique<StepLoop>(std::move(parts));
}

}  // namespace foveal
