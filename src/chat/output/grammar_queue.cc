#include "chat/output/grammar_queue.h"

#include <utility>

#include "text/grammar/budget.h"

namespace foveal {
namespace {

constexpr std::chrono::milliseconds kGrammarTrial{500};

}  // namespace

GrammarQueue::GrammarQueue(int quick_threads, int slow_threads)
    : slow_threads_("foveal-grammar", slow_threads),
      quick_threads_("foveal-grammar", quick_threads) {}

void GrammarQueue::post(Job job) {
  const std::lock_guard lock(mutex_);
  const auto [entry, leads] = followers_.try_emplace(job.key);
  if (!leads) return entry->second.push_back(std::move(job));
  try {
    start(std::move(job), true);
  } catch (...) {
    followers_.erase(entry);
    throw;
  }
}

void GrammarQueue::start(Job job, bool leads) {
  quick_threads_.post([this, job = std::move(job), leads] { attempt(job, leads, kGrammarTrial); });
}

void GrammarQueue::attempt(const Job& job, bool leads, Trial trial) {
  std::exception_ptr failure;
  try {
    try {
      job.cancellation->check();
      job.compile(trial);
    } catch (const TrialExpired&) {
      return slow_threads_.post([this, job, leads] { attempt(job, leads, std::nullopt); });
    }
  } catch (...) {
    failure = std::current_exception();
  }
  if (leads) release_followers(job);
  job.done(failure);
}

void GrammarQueue::release_followers(const Job& leader) {
  std::unique_lock lock(mutex_);
  std::vector<Job> followers = std::move(followers_.extract(leader.key).mapped());
  lock.unlock();
  // A cancelled leader may have cached nothing, so its followers are posted again for a new leader.
  const bool gave_up = leader.cancellation->cancelled();
  for (Job& job : followers) {
    gave_up && !job.cancellation->cancelled() ? post(std::move(job)) : start(std::move(job), false);
  }
}

}  // namespace foveal
