#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/error.h"
#include "layers/patch_grid.h"
#include "models/family.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

constexpr int kMergeSize = 2;
constexpr int kUnlimitedRows = 1 << 30;

/// A family that takes video, with its published pixel budgets.
struct VideoFamily {
  const char* name;
  int token_side;
  const char* config;
  int image_pixels;
  int clip_pixels;
};

constexpr VideoFamily kVideoFamilies[] = {
    {"qwen3_vl", 32,
     R"({"model_type": "qwen3_vl", "vision_config": {"out_hidden_size": 4096},
         "text_config": {"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 12288,
                         "num_hidden_layers": 4, "num_attention_heads": 32,
                         "num_key_value_heads": 8, "head_dim": 128}})",
     16'777'216, 25'165'824},
    {"glm4v", 28,
     R"({"model_type": "glm4v", "vocab_size": 151552, "hidden_size": 4096,
         "intermediate_size": 13696, "num_hidden_layers": 4, "num_attention_heads": 32,
         "partial_rotary_factor": 0.5})",
     9'633'792, 47'040'000},
};

class ClipPlans : public testing::TestWithParam<VideoFamily> {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    for (const auto& [file, pixels] :
         {std::pair{"preprocessor_config.json", GetParam().image_pixels},
          {"video_preprocessor_config.json", GetParam().clip_pixels}}) {
      std::ofstream(folder_ / file)
          << R"({"image_mean": 0.5, "image_std": 0.5, "size": {"shortest_edge": 4096, "longest_edge": )"
          << pixels << "}}";
    }
    family_ = open_family(Config::parse(GetParam().config, "config.json"), folder_);
  }

  void TearDown() override { fs::remove_all(folder_); }

  bool one_in(int cases) { return random_() % cases == 0; }

  /// Evenly over the orders of magnitude, so that small and odd cases are common.
  double between(double least, double most) {
    return least * std::pow(most / least, std::uniform_real_distribution()(random_));
  }

  int whole(int least, int most) { return static_cast<int>(between(least, most + 1)); }

  ClipInfo random_clip() {
    const int width = whole(2, 4096);
    const int least_height = (width - 1) / kWidestReservedClip + 1;
    const int height = whole(least_height, std::min(width * kWidestReservedClip, 4096));
    const int frames = one_in(2) ? whole(1, 40) : whole(1, 200'000);
    const double fps = between(0.2, 240);
    return {{width, height}, frames, fps, frames / fps};
  }

  ProcessorOptions random_options() {
    ProcessorOptions options;
    if (one_in(3)) options.fps = between(0.05, 60);
    if (!options.fps && one_in(3)) options.num_frames = whole(1, 600);
    if (one_in(6)) options.do_sample_frames = one_in(2);
    if (one_in(3)) options.video_max_pixels = whole(4096, 1 << 26);
    if (options.video_max_pixels && one_in(2)) {
      options.video_min_pixels = whole(1, static_cast<int>(*options.video_max_pixels) - 1);
    }
    return options;
  }

  /// Placeholders come from the plan's blocks, and the encoder's rows from cutting its pixels.
  static void expect_placeholders_equal_rows(const MediaPlan& plan, const FrameIndices& frames) {
    const int side = GetParam().token_side;
    ASSERT_EQ(plan.frames, std::ssize(frames));
    ASSERT_TRUE(plan.size.width % side == 0 && plan.size.height % side == 0);
    const int rows = (plan.frames + 1) / 2 * (plan.size.height / side) * (plan.size.width / side);
    ASSERT_GT(rows, 0);
    ASSERT_EQ(plan.rows(), rows);
    for (const MediaPlan::Block& block : plan.blocks) {
      ASSERT_EQ((ImageSize{block.grid_width * side, block.grid_height * side}), plan.size);
    }
    const MediaItem item{.plan = plan};
    const MediaItem* const items[] = {&item};
    ASSERT_EQ(PatchGrid(items, kMergeSize).patches(), rows * kMergeSize * kMergeSize);
  }

  fs::path folder_ = fs::temp_directory_path() / fmt::format("foveal-clip-plans-{}", getpid());
  std::unique_ptr<Family> family_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): failures must repeat.
};

TEST_P(ClipPlans, PlaceholdersEqualEncoderRowsOrTheClipIsRefused) {
  constexpr int kTrials = 3000;
  int planned = 0;
  for (int trial = 0; trial < kTrials && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const int context = whole(256, 1 << 18);
    const auto processor = family_->make_media_processor(random_options(), context);
    const ClipInfo clip = random_clip();
    const ProcessorOptions request = random_options();
    ASSERT_LE(processor->max_rows(), context);
    try {
      const FrameIndices frames = processor->sample_frames(clip, request);
      ASSERT_TRUE(!frames.empty() && std::ranges::is_sorted(frames));
      ASSERT_TRUE(frames.front() >= 0 && frames.back() < clip.frames);
      const MediaPlan plan = processor->plan_video(clip, frames, request);
      ASSERT_LE(plan.rows(), processor->max_rows());
      expect_placeholders_equal_rows(plan, frames);
      ++planned;
    } catch (const RequestError& error) {
      ASSERT_NE(std::string_view(error.what()).find("tokens"), std::string_view::npos);
    }
  }
  EXPECT_GT(planned, kTrials / 2);
}

TEST_P(ClipPlans, WhateverTheServersOwnSettingsAllowFitsTheEncoder) {
  for (int trial = 0; trial < 1000 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    ProcessorOptions options = random_options();
    options.do_sample_frames.reset();
    options.max_pixels = 4096;  // So that room for images does not hide a lack of it for clips.
    const auto processor = family_->make_media_processor(options, kUnlimitedRows);
    const ClipInfo clip = random_clip();
    const FrameIndices frames = processor->sample_frames(clip, {});
    ASSERT_LE(processor->plan_video(clip, frames, {}).rows(), processor->max_rows());
  }
}

INSTANTIATE_TEST_SUITE_P(Families, ClipPlans, testing::ValuesIn(kVideoFamilies),
                         [](const auto& family) { return std::string(family.param.name); });

}  // namespace
}  // namespace foveal
