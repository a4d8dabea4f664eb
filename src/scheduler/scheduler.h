#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "cache/layout.h"
#include "scheduler/drafts/config.h"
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
  /// If false, the token budget never splits a prompt, and `max_step_tokens` covers the context.
  bool chunked_prefill = true;
  int snapshot_interval_tokens = 8192;  // Between recurrent-state snapshots in a prompt.
  /// The longest prefill chunk of one prompt, except for an image that cannot be cut. 0: no limit.
  int max_chunk_tokens = 0;
  DraftConfig drafts;
  /// While streams decode, chunks are cut so that a step takes about this long. 0: they are not.
  double paced_step_seconds = 0;
  /// While streams decode, an item is encoded in slices of about this long. 0: it is not.
  double encoder_slice_seconds = 0;
};

/// Throws RequestError, without a field, if such a request could not finish even alone. Any thread
/// may call it.
void check_can_finish(const SchedulerConfig& config, const Prompt& prompt, int max_tokens);

struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int held_pages = 0;         // By requests and steps in flight; not those that are only cached.
  int held_encoder_rows = 0;  // Pinned in the encoder cache.
  double held_share = 0;      // `held_pages` as a fraction of the KV cache.
  int64_t preemptions = 0;
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
  int64_t encoded_items = 0;
  DraftStats drafts;

  int deferred = 0;                   // Of those waiting: held up by something other than capacity.
  int64_t rejected_for_requests = 0;  // By --max-num-queued-reqs.
  int64_t rejected_for_tokens = 0;    // By --max-num-queued-tokens.

  /// A histogram of tokens per step. Bounds are inclusive; the last bucket has no upper bound.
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

  /// Throws, with nothing changed, unless the request passes `check_can_finish`. Consecutive
  /// requests with the same `Prompt` object share one copy of its tokens and digests.
  virtual void add(std::shared_ptr<const Request> request) = 0;

  /// Returns false if the request has already ended. Otherwise ends it, with no further update.
  virtual bool cancel(RequestId id) = 0;

  /// Returns the next step, or null if it must wait for the one in flight; with no step in flight,
  /// null means that there are no requests, or that `is_decoding_media`. At most one other step may
  /// be in flight.
  virtual std::shared_ptr<const StepPlan> plan() = 0;

  /// Returns what each request gained from `result`, which is that of the oldest step in flight.
  virtual std::vector<RequestUpdate> complete(StepResult result) = 0;

  /// Whether a long video is being decoded. A step may then become possible without any call.
  virtual bool is_decoding_media() const = 0;

  /// Ends the requests whose video has failed to decode, and returns their last updates.
  virtual std::vector<RequestUpdate> end_undecodable() = 0;

  /// Empties the prefix and encoder caches. Returns false, and does nothing, if any sequence runs.
  virtual bool reset_caches() = 0;

  virtual SchedulerStats stats() const = 0;
};

}  // namespace foveal
