#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "engine/engine.h"

namespace foveal {

/// Counts the sequences that are on their way to the engine's queue: their media is being fetched
/// or decoded, or waits for room, or their grammar is being compiled. They count as queued, for
/// --max-num-queued-reqs and in the metrics. Any thread may call it.
class PendingRequests {
 public:
  /// One request's share of the count, which it gives up when destroyed.
  class Place {
   public:
    /// Throws as Engine::require_room does.
    Place(PendingRequests& pending, int64_t sequences) : pending_(&pending), sequences_(sequences) {
      const std::lock_guard lock(pending.entry_);
      pending.engine_->require_room(sequences, pending.sequences_);
      pending.sequences_ += sequences;
    }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() { pending_->sequences_ -= sequences_; }

   private:
    PendingRequests* pending_;
    int64_t sequences_;
  };

  explicit PendingRequests(Engine& engine) : engine_(&engine) {}

  int64_t sequences() const { return sequences_; }

 private:
  Engine* engine_;
  std::mutex entry_;  // So that two requests never take the last place.
  std::atomic<int64_t> sequences_ = 0;
};

}  // namespace foveal
