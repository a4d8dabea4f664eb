#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace foveal::http {

/// Limits the total bytes of the request bodies being received or still held by the application.
/// Small bodies may go a quarter over the limit, so that large ones cannot starve them.
class BodyBudget {
 public:
  explicit BodyBudget(uint64_t most_bytes) : most_bytes_(most_bytes) {}

  /// Whether over half is in use, at which point stalled uploads are dropped early.
  bool is_tight() const { return used_bytes_ > most_bytes_ / 2; }

 private:
  friend class BodyShare;

  uint64_t most_bytes_;
  std::atomic<uint64_t> used_bytes_ = 0;
};

/// One body's part of the budget. It grows on the network thread; any thread may destroy it.
class BodyShare {
 public:
  explicit BodyShare(std::shared_ptr<BodyBudget> budget) : budget_(std::move(budget)) {}
  BodyShare(const BodyShare&) = delete;
  BodyShare& operator=(const BodyShare&) = delete;
  ~BodyShare() { budget_->used_bytes_ -= bytes_; }

  /// Throws a 503 ProtocolError unless `bytes` fit beside the other bodies, or there are no others.
  void require_fit(uint64_t bytes) const;

  /// Raises the share to `bytes` in all. Throws like `require_fit`.
  void grow_to(uint64_t bytes);

 private:
  std::shared_ptr<BodyBudget> budget_;
  uint64_t bytes_ = 0;
};

}  // namespace foveal::http
