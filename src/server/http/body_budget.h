#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace foveal::http {

/// Counts the bytes of all bodies that are being received, or that the application still holds.
/// Small ones may use a quarter more than the limit, so that large ones cannot shut them out.
class BodyBudget {
 public:
  explicit BodyBudget(uint64_t most_bytes) : most_bytes_(most_bytes) {}

  /// Whether so little is left that a stalled upload should make way.
  bool is_tight() const { return used_bytes_ > most_bytes_ / 2; }

 private:
  friend class BodyShare;

  uint64_t most_bytes_;
  std::atomic<uint64_t> used_bytes_ = 0;
};

/// What one body takes of the budget. It grows on the network thread, and any thread may end it.
class BodyShare {
 public:
  explicit BodyShare(std::shared_ptr<BodyBudget> budget) : budget_(std::move(budget)) {}
  BodyShare(const BodyShare&) = delete;
  BodyShare& operator=(const BodyShare&) = delete;
  ~BodyShare() { budget_->used_bytes_ -= bytes_; }

  /// Throws ProtocolError unless a body of this size fits beside the others. One alone always does.
  void require_fit(uint64_t bytes) const;

  /// Throws likewise.
  void grow_to(uint64_t bytes);

 private:
  std::shared_ptr<BodyBudget> budget_;
  uint64_t bytes_ = 0;
};

}  // namespace foveal::http
