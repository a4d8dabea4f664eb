#include "prompt/pixel_budget.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "base/random.h"

namespace foveal {
namespace {

constexpr PixelBudget kQwen{.token_side = 32, .min_pixels = 65'536, .max_pixels = 16'777'216};

TEST(PixelBudget, RoundsTiesToEvenAndKeepsTheAreaInBounds) {
  EXPECT_EQ(kQwen.fit({400, 336}), (ImageSize{384, 320}));
  EXPECT_EQ(kQwen.fit({1920, 1080}), (ImageSize{1920, 1088}));
  EXPECT_EQ(kQwen.fit({1, 1}), (ImageSize{256, 256}));
  EXPECT_EQ(kQwen.fit({8000, 6000}), (ImageSize{4704, 3520}));
}

TEST(PixelBudget, RefusesStripsPastTheAspectLimit) {
  EXPECT_NO_THROW(kQwen.fit({1, 200}));
  EXPECT_THROW(kQwen.fit({1, 201}), RequestError);
}

TEST(PixelBudget, WhateverTheRuleAllowsFitsTheEncoder) {
  int past_max_pixels = 0;
  for (uint64_t seed = 0; seed < 200'000; ++seed) {
    const auto log_uniform = [&](uint64_t counter, double most) {
      return static_cast<int>(std::pow(most, random_uniform(seed, counter)));
    };
    PixelBudget budget{.token_side = 32, .min_pixels = log_uniform(0, 1e6)};
    budget.max_pixels = budget.min_pixels * log_uniform(1, 30);
    const int height = log_uniform(2, 3000);
    const ImageSize fitted = budget.fit({height * log_uniform(3, 201), height});

    const int64_t area = int64_t{fitted.width} * fitted.height;
    ASSERT_GT(area, 0) << seed;
    ASSERT_LE(area / (32 * 32), budget.most_tokens()) << seed;
    past_max_pixels += area > budget.max_pixels;
  }
  EXPECT_GT(past_max_pixels, 0);  // So max_pixels alone would not have been a bound.
}

}  // namespace
}  // namespace foveal
