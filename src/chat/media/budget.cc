#include "chat/media/budget.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"

namespace foveal {

struct Budget::Ledger {
  struct Wait {
    Share* share;
    uint64_t amount;
    std::function<void()> then;
  };
  using Calls = std::vector<std::function<void()>>;

  explicit Ledger(Terms given) : terms(std::move(given)) {}

  uint64_t free() const { return terms.capacity - std::min(used, terms.capacity); }

  bool grant(Share& share, uint64_t amount) {
    if (amount > free()) {
      if (!terms.overdraft || (overdrawn && overdrawn != &share)) return false;
      overdrawn = &share;
    }
    used += amount;
    share.held_ += amount;
    return true;
  }

  void release(Share& share, uint64_t amount) {
    amount = std::min(amount, share.held_);
    share.held_ -= amount;
    used -= amount;
    if (used <= terms.capacity) overdrawn = nullptr;
  }

  /// Removes a share's waits from the queue, and returns their callbacks.
  Calls withdraw(const Share& share) {
    Calls calls;
    const auto [first, last] = waits.equal_range(share.ticket_);
    for (auto wait = first; wait != last; ++wait) calls.push_back(std::move(wait->second.then));
    waits.erase(first, last);
    return calls;
  }

  /// Grants the waits that fit, in order. Then unlocks, and runs `calls` and their callbacks.
  void serve(std::unique_lock<std::mutex>& lock, Calls calls = {}) {
    for (auto first = waits.begin();
         first != waits.end() && grant(*first->second.share, first->second.amount);
         first = waits.erase(first)) {
      calls.push_back(std::move(first->second.then));
    }
    lock.unlock();
    for (const std::function<void()>& call : calls) call();
  }

  bool should_warn() {
    const auto now = std::chrono::steady_clock::now();
    if (terms.warning.empty() || now < next_warning) return false;
    next_warning = now + std::chrono::minutes(1);
    return true;
  }

  const Terms terms;
  std::atomic<uint64_t> next_ticket = 0;
  std::mutex mutex;
  uint64_t used = 0;
  const Share* overdrawn = nullptr;     // The one share that may be over the capacity.
  std::multimap<uint64_t, Wait> waits;  // By ticket, and then in the order asked.
  std::chrono::steady_clock::time_point next_warning;
};

Budget::Budget(Terms terms) : ledger_(std::make_shared<Ledger>(std::move(terms))) {}

uint64_t Budget::capacity() const { return ledger_->terms.capacity; }

Budget::Share::Share(const Budget& budget)
    : ledger_(budget.ledger_), ticket_(ledger_->next_ticket++) {}

Budget::Share::~Share() {
  std::unique_lock lock(ledger_->mutex);
  const Ledger::Calls dropped = ledger_->withdraw(*this);
  ledger_->release(*this, held_);
  ledger_->serve(lock);
}

bool Budget::Share::take(uint64_t amount, std::function<void()> then) {
  Ledger& ledger = *ledger_;
  FOVEAL_CHECK(ledger.terms.overdraft || amount <= ledger.terms.capacity);
  if (amount == 0) return true;
  std::unique_lock lock(ledger.mutex);
  if (stopped_) {
    lock.unlock();
    then();
    return false;
  }
  const bool is_next =
      ledger.waits.empty() || ticket_ < ledger.waits.begin()->first || ledger.overdrawn == this;
  if (is_next && ledger.grant(*this, amount)) return true;
  if (ledger.should_warn()) log::warning("{}", ledger.terms.warning);
  ledger.waits.emplace(ticket_, Ledger::Wait{this, amount, std::move(then)});
  return false;
}

uint64_t Budget::Share::take_up_to(uint64_t amount) {
  const std::lock_guard lock(ledger_->mutex);
  amount = ledger_->waits.empty() ? std::min(amount, ledger_->free()) : 0;
  ledger_->grant(*this, amount);
  return amount;
}

void Budget::Share::give_back(uint64_t amount) {
  std::unique_lock lock(ledger_->mutex);
  ledger_->release(*this, amount);
  ledger_->serve(lock);
}

void Budget::Share::stop_waiting() {
  std::unique_lock lock(ledger_->mutex);
  stopped_ = true;
  ledger_->serve(lock, ledger_->withdraw(*this));
}

}  // namespace foveal
