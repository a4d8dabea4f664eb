#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace foveal {

/// An asynchronous counting semaphore over a resource that requests share, such as bytes of memory.
/// Requests that do not fit wait without holding a thread, strictly oldest first. Any thread may
/// call it, and a share may outlive it.
///
/// Waiting while holding part of the same budget could deadlock. So either a request asks for all
/// that it needs at once, or the budget allows an overdraft.
class Budget {
  struct Ledger;

 public:
  struct Terms {
    uint64_t capacity = 0;
    bool overdraft = false;  // One share at a time may go past the capacity, by any amount.
    std::string warning;     // If not empty, logged at most once a minute while shares must wait.
  };

  /// One request's part, given back on destruction. Shares queue in the order of their creation.
  class Share {
   public:
    explicit Share(const Budget& budget);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    /// Returns true if `amount` was taken at once. Otherwise `then` is called once it has been, on
    /// the thread that freed it, so it must be brief and not throw. Without an overdraft, `amount`
    /// must not exceed the capacity.
    bool take(uint64_t amount, std::function<void()> then);

    /// Returns how much it took without waiting: up to `amount`, and none while others wait.
    uint64_t take_up_to(uint64_t amount);

    /// Gives back at most what is held.
    void give_back(uint64_t amount = UINT64_MAX);

    /// Ends this share's waits, present and future: `then` is called though nothing was taken.
    void stop_waiting();

   private:
    friend struct Ledger;

    std::shared_ptr<Ledger> ledger_;
    uint64_t ticket_;
    uint64_t held_ = 0;  // This and `stopped_` are guarded by the ledger's mutex.
    bool stopped_ = false;
  };

  explicit Budget(Terms terms);

  uint64_t capacity() const;

 private:
  std::shared_ptr<Ledger> ledger_;
};

}  // namespace foveal
