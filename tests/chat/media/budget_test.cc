#include "chat/media/budget.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "chat/media/media_bytes.h"

namespace foveal {
namespace {

class BudgetTest : public testing::Test {
 protected:
  /// Notes `name` in `served_` if the share has had to wait.
  bool take(Budget::Share& share, uint64_t amount, char name) {
    return share.take(amount, [this, name] { served_ += name; });
  }

  std::string served_;
};

TEST_F(BudgetTest, WaitsEndOldestRequestFirstAndNoneIsOvertaken) {
  const Budget budget({.capacity = 10});
  Budget::Share a(budget), b(budget), c(budget), d(budget);
  EXPECT_TRUE(take(a, 8, 'a'));
  EXPECT_FALSE(take(c, 5, 'c'));
  EXPECT_FALSE(take(b, 5, 'b'));
  EXPECT_FALSE(take(d, 1, 'd'));  // Though it would fit.
  EXPECT_EQ(d.take_up_to(1), 0);
  a.give_back(2);
  EXPECT_EQ(served_, "");
  a.give_back(1);
  EXPECT_EQ(served_, "b");
  a.give_back(1000);
  EXPECT_EQ(served_, "bc");
  c.give_back(2);
  EXPECT_EQ(served_, "bcd");
  EXPECT_EQ(a.take_up_to(5), 1);
}

TEST_F(BudgetTest, ARequestThatStopsWaitingTakesNothingAndLetsOthersThrough) {
  const Budget budget({.capacity = 10});
  Budget::Share a(budget), b(budget), c(budget);
  take(a, 8, 'a');
  take(b, 10, 'b');
  take(c, 1, 'c');
  b.stop_waiting();
  EXPECT_EQ(served_, "bc");
  EXPECT_FALSE(take(b, 1, 'B'));
  EXPECT_EQ(served_, "bcB");
  EXPECT_EQ(a.take_up_to(10), 1);
}

TEST_F(BudgetTest, AShareGivesBackWhenDestroyedEvenAfterItsBudget) {
  std::optional<Budget> budget(Budget::Terms{.capacity = 10});
  auto a = std::make_unique<Budget::Share>(*budget);
  Budget::Share b(*budget);
  take(*a, 10, 'a');
  take(b, 10, 'b');
  EXPECT_THROW(take(b, 11, 'B'), InternalError);
  budget.reset();
  a.reset();
  EXPECT_EQ(served_, "b");
}

TEST_F(BudgetTest, OneShareAtATimeMayOverdraw) {
  const Budget budget({.capacity = 10, .overdraft = true});
  Budget::Share a(budget), b(budget), c(budget);
  EXPECT_TRUE(take(a, 5, 'a') && take(b, 5, 'b') && take(c, 5, 'c'));
  EXPECT_FALSE(take(a, 1, 'a'));
  EXPECT_FALSE(take(b, 1, 'b'));
  EXPECT_TRUE(take(c, 50, 'c'));
  c.give_back();
  EXPECT_EQ(served_, "a");
  a.give_back();
  EXPECT_EQ(served_, "ab");
}

TEST_F(BudgetTest, SharesThatGrowPieceByPieceAllEndAndStayWithinOneOverdraft) {
  constexpr int kCapacity = 20, kPieces = 6, kLargestPiece = 5;
  const Budget budget({.capacity = kCapacity, .overdraft = true});
  std::atomic<int> used = 0;
  const auto run_requests = [&](int seed) {
    std::mt19937 random(seed);
    for (int request = 0; request < 100; ++request) {
      Budget::Share share(budget);
      int held = 0;
      for (int piece = 0; piece < kPieces; ++piece) {
        const int amount = 1 + static_cast<int>(random() % kLargestPiece);
        const auto granted = std::make_shared<std::promise<void>>();
        std::future<void> wait = granted->get_future();
        if (!share.take(amount, [granted] { granted->set_value(); })) wait.get();
        held += amount;
        EXPECT_LE(used += amount, kCapacity + kPieces * kLargestPiece);
      }
      used -= held;
    }
  };
  std::vector<std::jthread> threads(8);
  for (int seed = 0; std::jthread& thread : threads) thread = std::jthread(run_requests, seed++);
}

TEST(MediaBytes, CoversNewPixelsAndTheLargestItemsInWork) {
  const Part part{.field = "part"};
  RequestMedia load(MediaBudgets(ChatOptions{}), std::make_shared<Cancellation>());
  for (const uint64_t working_bytes : {100, 400, 200, 300, 50}) {
    const auto item = std::make_shared<MediaItem>(MediaPlan{.size = {10, 1}});
    load.slots.push_back(
        {.part = &part, .item = item, .unfilled = item, .working_bytes = working_bytes});
  }
  load.slots[1].unfilled = nullptr;  // It is cached.
  load.slots[4].unfilled = nullptr;
  load.slots[4].is_repeat = true;
  const auto room = [&](size_t most_at_a_time, uint64_t capacity_bytes) {
    const MediaBytes found = bytes_to_reserve(load, most_at_a_time, capacity_bytes);
    return std::vector<uint64_t>{found.pixel_bytes, found.working_bytes, found.at_a_time};
  };
  EXPECT_EQ(room(8, 10'000), (std::vector<uint64_t>{90, 600, 3}));
  EXPECT_EQ(room(2, 10'000), (std::vector<uint64_t>{90, 500, 2}));
  EXPECT_EQ(room(8, 520), (std::vector<uint64_t>{90, 300, 1}));
  EXPECT_THROW(room(8, 519), RequestError);
}

}  // namespace
}  // namespace foveal
