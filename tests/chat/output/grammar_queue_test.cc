#include "chat/output/grammar_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <memory>
#include <vector>

#include "text/grammar/budget.h"

namespace foveal {
namespace {

/// Keys from 100 up are slow: they fail their trial unless cached, and then wait for `release`.
class GrammarQueueTest : public testing::Test {
 protected:
  std::future<bool> post(
      size_t key, std::shared_ptr<Cancellation> cancellation = std::make_shared<Cancellation>()) {
    const auto succeeded = std::make_shared<std::promise<bool>>();
    const auto compile = [this, key, cancellation](GrammarQueue::Trial trial) {
      if (key < 100 || cached_key_ == key) return;
      if (trial) throw TrialExpired();
      ++slow_runs_;
      released_.wait();
      cancellation->check();
      cached_key_ = key;
    };
    queue_.post({key, std::move(cancellation), compile,
                 [succeeded](const std::exception_ptr& error) { succeeded->set_value(!error); }});
    return succeeded->get_future();
  }

  static bool succeeds(std::future<bool> result) {
    return result.wait_for(std::chrono::seconds(30)) == std::future_status::ready && result.get();
  }

  std::promise<void> release_;
  std::shared_future<void> released_ = release_.get_future();
  std::atomic<size_t> cached_key_ = 0;
  std::atomic<int> slow_runs_ = 0;
  GrammarQueue queue_{1, 1};
};

TEST_F(GrammarQueueTest, SlowGrammarsDoNotHoldUpAQuickOne) {
  std::vector<std::future<bool>> slow;
  for (size_t key = 100; key < 110; ++key) slow.push_back(post(key));
  EXPECT_TRUE(succeeds(post(1)));
  release_.set_value();
  for (auto& result : slow) EXPECT_TRUE(succeeds(std::move(result)));
}

TEST_F(GrammarQueueTest, EqualGrammarsCompileOnceEvenIfTheFirstIsCancelled) {
  const auto cancellation = std::make_shared<Cancellation>();
  std::future<bool> first = post(100, cancellation);
  std::vector<std::future<bool>> others(10);
  for (auto& result : others) result = post(100);
  cancellation->cancel();
  release_.set_value();
  EXPECT_FALSE(first.get());
  for (auto& result : others) EXPECT_TRUE(succeeds(std::move(result)));
  EXPECT_LE(slow_runs_, 2);
}

}  // namespace
}  // namespace foveal
