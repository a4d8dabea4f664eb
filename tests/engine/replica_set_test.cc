#include "engine/replica_set.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Holds requests until the test ends them.
struct IdleReplica : Engine {
  const ModelInfo& info() const override { return model; }
  void validate(const Prompt& /*prompt*/, const SamplingParams& /*params*/) const override {}
  void require_room(int64_t /*sequences*/, int64_t /*pending*/) override {}
  bool reset_prefix_cache() override { return open.empty(); }
  std::optional<std::string> failure() const override { return reason; }
  SchedulerStats stats() const override { return {.running = static_cast<int>(open.size())}; }
  void stop() override { fail("the server is shutting down"); }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    if (fails_at_submit) {
      fail("the card fell out");
      throw RequestError(RequestError::Kind::kUnavailable, "", "the engine has stopped");
    }
    std::vector<RequestId> ids;
    for (Submission& submission : submissions) {
      open[++last_id] = std::move(submission);
      ids.push_back(last_id);
    }
    return ids;
  }

  void cancel(RequestId id) override {
    if (const auto ended = open.extract(id)) {
      ended.mapped().sink({.id = id, .finish = FinishReason::kCancelled});
    }
  }

  void fail(const std::string& why) {
    if (!reason) reason = why;
    for (const auto& [id, submission] : std::exchange(open, {})) {
      submission.sink({.id = id, .finish = FinishReason::kError, .error = *reason});
    }
  }

  ModelInfo model{.vocabulary = 10, .max_model_len = 100};
  std::map<RequestId, Submission> open;
  RequestId last_id = 0;
  std::optional<std::string> reason;
  bool fails_at_submit = false;
};

class TwoReplicas : public testing::Test {
 protected:
  void start(EngineOptions options = {}) {
    options.data_parallel_size = 2;
    set_ = start_replicas(options, [&](int index) {
      auto replica = std::make_unique<IdleReplica>();
      replica->model.max_model_len -= index;
      replicas_[index] = replica.get();
      return replica;
    });
  }

  /// `n` choices of each prompt, which is given by its length.
  std::vector<RequestId> submit(const std::vector<int>& prompts, int n = 1) {
    std::vector<Engine::Submission> submissions;
    for (const int tokens : prompts) {
      const auto prompt = std::make_shared<const Prompt>(std::vector<TokenId>(tokens));
      const auto sink = [this](RequestUpdate update) { updates_.push_back(std::move(update)); };
      submissions.insert(submissions.end(), n, {prompt, {.max_tokens = 1}, sink});
    }
    return set_->submit(std::move(submissions));
  }

  std::vector<RequestUpdate> updates_;
  std::vector<IdleReplica*> replicas_{nullptr, nullptr};
  std::unique_ptr<Engine> set_;
};

TEST_F(TwoReplicas, ChoicesStayTogetherAndEachIdCancelsItsOwn) {
  start();
  const std::vector<RequestId> ids = submit({5, 5}, 6);
  EXPECT_EQ(replicas_[0]->open.size(), 6U);
  EXPECT_EQ(set_->stats().running, 12);
  for (int i = 0; i < 12; ++i) {
    set_->cancel(ids[i]);
    ASSERT_EQ(std::ssize(updates_), i + 1);
    EXPECT_EQ(updates_[i].id, ids[i]);
    EXPECT_EQ(updates_[i].replica, i / 6);
  }
}

TEST_F(TwoReplicas, OnePromptThatDoesNotFitTheShortestContextKeepsAllOut) {
  start();
  EXPECT_EQ(set_->info().max_model_len, 99);
  EXPECT_THAT([&] { submit({5, 99}); }, ThrowsMessage<RequestError>(HasSubstr("is 99 tokens")));
  EXPECT_EQ(set_->stats().running, 0);
}

TEST_F(TwoReplicas, QueueLimitsCoverBothAndAreFreedByUpdates) {
  start({.max_num_queued_reqs = 3, .max_num_queued_tokens = 20});
  const std::vector<RequestId> ids = submit({10, 10});
  EXPECT_THAT([&] { submit({1}); }, ThrowsMessage<RequestError>(HasSubstr("20 prompt tokens")));
  for (int i = 0; i < 2; ++i) replicas_[1]->open.at(1).sink({.id = 1, .tokens = {7}});
  submit({10});
  EXPECT_THAT([&] { submit({1}); }, ThrowsMessage<RequestError>(HasSubstr("3 sequences")));
  set_->cancel(ids[1]);
  EXPECT_THAT([&] { submit({1}); }, ThrowsMessage<RequestError>(HasSubstr("20 prompt tokens")));
  set_->cancel(ids[0]);
  EXPECT_NO_THROW(submit({1, 1}));
  EXPECT_EQ(set_->stats().rejected_for_requests, 1);
  EXPECT_EQ(set_->stats().rejected_for_tokens, 2);
}

TEST_F(TwoReplicas, AFailureIsNamedToEveryoneAndOutlastsTheStop) {
  start();
  submit({5, 5});
  replicas_[1]->fail("the card fell out");
  const std::string failure = "replica 1 failed: the card fell out";
  EXPECT_THAT([&] { submit({5}); }, ThrowsMessage<RequestError>(HasSubstr(failure)));
  set_->stop();
  EXPECT_EQ(set_->failure(), failure);
  ASSERT_EQ(updates_.size(), 2U);
  for (const RequestUpdate& update : updates_) EXPECT_EQ(update.error, failure);
}

TEST_F(TwoReplicas, SequencesOfAReplicaThatFailsAsTheyArriveStillEnd) {
  start();
  replicas_[1]->fails_at_submit = true;
  const std::vector<RequestId> ids = submit({5, 5}, 2);
  ASSERT_EQ(updates_.size(), 2U);
  EXPECT_EQ(updates_[1].error, "replica 1 failed: the card fell out");
  for (const RequestId id : ids) set_->cancel(id);
  EXPECT_EQ(updates_.size(), 4U);
}

TEST_F(TwoReplicas, AnOrderlyStopBlamesNone) {
  start();
  submit({5, 5});
  set_.reset();
  ASSERT_EQ(updates_.size(), 2U);
  EXPECT_EQ(updates_[1].error, "the server is shutting down");
}

TEST(ReplicaLoads, RunAtOnceAndAFailureNamesItsReplica) {
  std::atomic<int> begun = 0;
  const auto load = [&](int index) {
    ++begun;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (begun < 3) {
      if (std::chrono::steady_clock::now() > deadline) throw LoadError("it loads alone");
      std::this_thread::yield();
    }
    if (index == 1) throw LoadError("no room");
    return std::make_unique<IdleReplica>();
  };
  EXPECT_THAT([&] { start_replicas({.data_parallel_size = 3}, load); },
              ThrowsMessage<LoadError>(HasSubstr("replica 1 cannot start: no room")));
}

}  // namespace
}  // namespace foveal
