#include "runner/rank_group.h"

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/watchdog.h"
#include "base/worker_pool.h"

namespace foveal {
namespace {

/// After a failure, how long the ranks have to come to a stop.
constexpr std::chrono::milliseconds kTimeToStop{2000};

}  // namespace

/// Work for every rank. It owns all that it uses, since a rank may be left behind with it.
struct RankGroup::Job {
  std::function<void(Runner&)> enqueue;
  std::function<StepResult(Runner&)> wait;  // May be empty.
  int unfinished = 0;
  StepResult result;  // Rank 0's.
};

/// The members and their threads.
class RankGroup::Impl {
 public:
  explicit Impl(std::vector<Member> members) : members_(std::move(members)) {
    for (int rank = 0; rank < size(); ++rank) {
      enqueuers_.emplace_back("foveal-rank", 1);
      waiters_.emplace_back("foveal-wait", 1);
    }
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    enqueuers_.clear();
    waiters_.clear();
    // No graph may outlive any rank's collective.
    for (Member& member : members_) member.runner.reset();
  }

  std::shared_ptr<Job> post(Job work) {
    work.unfinished = size();
    auto job = std::make_shared<Job>(std::move(work));
    for (int rank = 0; rank < size(); ++rank) {
      enqueuers_[rank].post([this, job, rank] {
        attempt(rank, [&] {
          job->enqueue(*members_[rank].runner);
          waiters_[rank].post([this, job, rank] { attempt(rank, [&] { finish(*job, rank); }); });
        });
      });
    }
    return job;
  }

  StepResult await(Job& job, std::optional<std::chrono::milliseconds> timeout) {
    std::unique_lock lock(mutex_);
    const auto ended = [&] { return failure_ || job.unfinished == 0; };
    if (!timeout) {
      changed_.wait(lock, ended);
    } else if (!changed_.wait_for(lock, *timeout, ended)) {
      fail(std::make_exception_ptr(DeviceError(
          "{} did not finish a step within {} s; check it with nvidia-smi, or raise "
          "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
          size() == 1 ? "the device" : fmt::format("the device of one of the {} ranks", size()),
          std::chrono::duration<double>(*timeout).count())));
    }
    if (failure_) std::rethrow_exception(failure_);
    return std::move(job.result);
  }

  const Runner& first_runner() const { return *members_.front().runner; }

  bool has_failed() {
    const std::lock_guard lock(mutex_);
    return failure_ != nullptr;
  }

 private:
  int size() const { return static_cast<int>(members_.size()); }

  void finish(Job& job, int rank) {
    StepResult result = job.wait ? job.wait(*members_[rank].runner) : StepResult();
    {
      const std::lock_guard lock(mutex_);
      if (rank == 0) job.result = std::move(result);
      --job.unfinished;
    }
    changed_.notify_all();
  }

  template <class Work>
  void attempt(int rank, const Work& work) {
    if (has_failed()) return;
    std::exception_ptr failure;
    try {
      return work();
    } catch (const LoadError&) {
      failure = std::current_exception();
    } catch (const std::exception& error) {
      failure = size() == 1 ? std::current_exception()
                            : std::make_exception_ptr(DeviceError("rank {} of {} failed: {}", rank,
                                                                  size(), error.what()));
    }
    const std::lock_guard lock(mutex_);
    fail(failure);
  }

  /// Records the first failure only, since it causes the later ones.
  void fail(const std::exception_ptr& failure) {
    if (!failure_) failure_ = failure;
    for (const Member& member : members_) {
      if (member.collective) member.collective->abandon();
    }
    changed_.notify_all();
  }

  std::vector<Member> members_;
  std::mutex mutex_;  // Guards the failure, and the progress of jobs.
  std::condition_variable changed_;
  std::exception_ptr failure_;
  std::deque<WorkerPool> waiters_;
  std::deque<WorkerPool> enqueuers_;
};

RankGroup::RankGroup(std::vector<Member> members, std::optional<std::chrono::milliseconds> timeout)
    : impl_(std::make_unique<Impl>(std::move(members))), timeout_(timeout) {}

RankGroup::~RankGroup() {
  const auto patience = impl_->has_failed() ? kTimeToStop : timeout_;
  if (!patience) return;
  // The task must be the only owner of the Impl, so that it is destroyed on the task's thread.
  (void)run_unless_stuck(*patience, [impl = std::shared_ptr(std::move(impl_))](const Progress&) {});
}

void RankGroup::connect() { impl_->await(*impl_->post({&Runner::connect}), std::nullopt); }

void RankGroup::start(int pages) {
  impl_->await(*impl_->post({[pages](Runner& runner) { runner.start(pages); }}), std::nullopt);
}

void RankGroup::probe() {
  FOVEAL_CHECK(in_flight_.empty());
  impl_->await(*impl_->post({&Runner::probe}), timeout_);
}

void RankGroup::submit(std::shared_ptr<const StepPlan> plan) {
  FOVEAL_CHECK(in_flight_.size() < Runner::kMostInFlight);
  const auto slot = static_cast<int>(submitted_++ % Runner::kMostInFlight);
  in_flight_.push_back(
      impl_->post({[plan = std::move(plan), slot](Runner& runner) { runner.enqueue(*plan, slot); },
                   [slot](Runner& runner) { return runner.wait(slot); }}));
}

TimeHistogram RankGroup::encoder_times() const { return impl_->first_runner().encoder_times(); }

StepResult RankGroup::collect() {
  const std::shared_ptr<Job> oldest = std::move(in_flight_.front());
  in_flight_.pop_front();
  return impl_->await(*oldest, timeout_);
}

}  // namespace foveal
