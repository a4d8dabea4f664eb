#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace foveal {

/// An amount, such as bytes of memory, that requests share. Those that find no room wait for it
/// without a thread, oldest request first, and no younger one overtakes them. Any thread may call
/// it, and a share may outlive it.
///
/// A request that waits while it holds part of the same budget could wait for ever. So either it
/// asks for all that it needs at once, or the budget allows an overdraft.
class Budget {
  struct Ledger;

 public:
  struct Terms {
    uint64_t capacity = 0;
    bool overdraft = false;  // One share at a time may go past the capacity, by any amount.
    std::string warning;     // If not empty, logged at most once a minute while shares must wait.
  };

  /// One request's part, which is given back when this is destroyed. Its age sets its place.
  class Share {
   public:
    explicit Share(const Budget& budget);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    /// True if `amount` was taken now. Otherwise `then` is called once it has been, on the thread
    /// that made room, so it must be brief and not throw. Without an overdraft, `amount` must not
    /// exceed the capacity.
    bool take(uint64_t amount, std::function<void()> then);

    /// Takes `amount`, or as much of it as is free, without waiting. Returns how much.
    uint64_t take_up_to(uint64_t amount);

    /// Gives back at most what is held.
    void give_back(uint64_t amount = UINT64_MAX);

    /// Ends this share's waits, present and future: `then` is called though nothing was taken.
    void stop_waiting();

   private:
    friend struct Ledger;

    std::shared_ptr<Ledger> ledger_;
    uint64_t ticket_;
    uint64_t held_ = 0;  // Guarded by the ledger, as is the next.
    bool stopped_ = false;
  };

  explicit Budget(Terms terms);

  uint64_t capacity() const;

 private:
  std::shared_ptr<Ledger> ledger_;
};

}  // namespace foveal
