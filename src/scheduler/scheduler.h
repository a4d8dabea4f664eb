#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "cache/layout.h"
#include "scheduler/request.h"
#include "scheduler/step.h"

namespace foveal {

struct SchedulerConfig {
  CacheLayout layout;
  int pages = 0;          // In the arena, the scratch page included.
  int max_sequences = 0;  // Running at once.
  int max_step_tokens = 0;
  int encoder_rows = 0;  // The encoder cache's capacity: at least any one item's rows.
  bool prefix_caching = true;
  /// If false, a prompt is never cut to share a step, and `max_step_tokens` covers the context.
  bool chunked_prefill = true;
  int snapshot_interval_tokens = 8192;  // Of recurrent state, along a long prompt.
  /// The most tokens that one prompt takes of a step, but for an image that cannot be cut. 0: all.
  int max_chunk_tokens = 0;
};

/// Throws RequestError, without a field, if such a request could not finish even alone. Any thread
/// may call it.
void check_can_finish(const SchedulerConfig& config, const Prompt& prompt, int max_tokens);

struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int held_pages = 0;         // By requests and steps in flight; not those that are only cached.
  int held_encoder_rows = 0;  // Likewise.
  double held_share = 0;      // Of all pages.
  int64_t preemptions = 0;
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
  int64_t encoded_items = 0;

  int deferred = 0;  // Of those waiting: held up by something other than a lack of room.
  int64_t rejected_for_requests = 0;  // By --max-num-queued-reqs.
  int64_t rejected_for_tokens = 0;    // By --max-num-queued-tokens.

  /// Steps by their tokens: up to each bound and over the one before, then over the last.
  static constexpr std::array kStepTokenBounds = {1,   8,    16,   32,   64,   128,  256,
                                                  512, 1024, 2048, 4096, 8192, 16384};
  std::array<int64_t, kStepTokenBounds.size() + 1> steps{};
  int64_t step_tokens = 0;
};

/// Decides what each step does. It owns all sequences and cache metadata, holds no device code, and
/// belongs to the engine thread.
class Scheduler {
 public:
  static std::unique_ptr<Scheduler> create(const SchedulerConfig& config);
  virtual ~Scheduler() = default;

  /// Throws, with nothing changed, unless the request passes `check_can_finish`. Requests that are
  /// added in a row with one `Prompt` object share the memory that it takes.
  virtual void add(std::shared_ptr<const Request> request) = 0;

  /// Ends a request at any stage; it gets no further update. False if it has already ended.
  virtual bool cancel(RequestId id) = 0;

  /// The next step, while at most one other is in flight. Null if nothing can run now, which with
  /// no step in flight means that there are no requests.
  virtual std::shared_ptr<const StepPlan> plan() = 0;

  /// Takes the result of the oldest step in flight.
  virtual std::vector<RequestUpdate> complete(StepResult result) = 0;

  /// Forgets all cached prefixes and encoder rows. False, with nothing changed, while any sequence
  /// is running.
  virtual bool reset_caches() = 0;

  virtual SchedulerStats stats() const = 0;
};

}  // namespace foveal
