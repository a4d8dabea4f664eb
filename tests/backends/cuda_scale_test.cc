// Sizes at which CUDA kernels take paths that the common suite is too small to reach.

#include "tests/backends/attention_rig.h"

#ifdef FOVEAL_WITH_CUDA

namespace foveal {
namespace {

class CudaOps : public Ops {};

INSTANTIATE_TEST_SUITE_P(Cuda, CudaOps,
                         testing::Values("cuda_bfloat16", "cuda_float16", "cuda_general"),
                         [](const auto& test) { return test.param; });

Scenario sparsely_checked(const Heads& heads, int checked_every) {
  Scenario scenario{
      .spec = {.heads = heads, .scale = scale_for(heads), .rope = make_rope(heads.size / 2)}};
  scenario.checked_every = checked_every;
  return scenario;
}

TEST_P(CudaOps, OneBlockTakesSeveralLongTiles) {
  for (const Heads& heads : {Heads{32, 8, 128}, {28, 4, 64}, {16, 16, 72}, {16, 4, 256}}) {
    Scenario scenario = sparsely_checked(heads, 53);
    scenario.spec.window_tokens = heads.size == 64 ? 300 : 0;
    scenario.steps = {{{0, 1103}, {1, 129}, {2, 517}, {3, 2}},
                      {{1}, {0, 401, 20, 300}, {2, 556}, {kPadding}}};
    check_scenario(tested(), reference(), scenario);
    if (heads.size == 64) check_scenario(tested(), reference(), with_fp8_cache(scenario));
  }
  const Heads heads{40, 40, 72};
  check_segments(tested(), reference(),
                 {.heads = heads, .scale = scale_for(heads), .rope = make_rope(36, 2)},
                 {300, 0, 64, 400, 1, 260});
}

TEST_P(CudaOps, ManyNarrowHeadsTakeTallTiles) {
  for (const int size : {12, 72, 80}) {
    const Heads heads{52, 52, size};
    check_segments(tested(), reference(),
                   {.heads = heads, .scale = scale_for(heads), .rope = make_rope(size / 2, 2)},
                   {250, 0, 1, 260, 250});
  }
}

// Tall tiles look for the largest score only when a step's weights turn out too large.
TEST_P(CudaOps, TallTilesSurviveScoresThatLeapAhead) {
  const Heads heads{52, 52, 12};
  for (const float deviation : {8.0f, 50.0f}) {
    check_segments(tested(), reference(), {.heads = heads, .scale = scale_for(heads, deviation)},
                   {250, 0, 1, 260, 250});
  }
}

TEST_P(CudaOps, AttentionGatesAndRoundsAsSeparateOpsWould) {
  for (const Heads& heads : {Heads{6, 2, 128}, {4, 1, 256}, {16, 2, 72}}) {
    for (const Fused fused : {Fused::kRounding, Fused::kGatesAndRounding}) {
      Scenario scenario = sparsely_checked(heads, 200);
      scenario.steps = {{{0, 1}, {1, 700}, {2, 45}}, {{0}, {1}, {2}}, {{1}, {2, 9}}};
      scenario.fused = fused;
      check_scenario(tested(), reference(), scenario);
    }
  }
}

// Past a few tiles for each SM, blocks take theirs from a counter, which each launch must reset.
TEST_P(CudaOps, ManyShortPromptsAndTheirNextTokensOutnumberTheBlocks) {
  Scenario scenario = sparsely_checked({32, 32, 64}, 70);
  scenario.steps.resize(3);
  for (int sequence = 0; sequence < 45; ++sequence) {
    scenario.steps[0].push_back({sequence, 2 + sequence * 37 % 150});
    scenario.steps[1].push_back({sequence, 2});
    scenario.steps[2].push_back({sequence});
  }
  check_scenario(tested(), reference(), scenario);
}

TEST_P(CudaOps, DecodeMergesManySplits) {
  for (const int size : {128, 72, 256}) {
    Scenario scenario = sparsely_checked({2, 1, size}, 1500);
    scenario.spec.window_tokens = size == 256 ? 1500 : 0;
    scenario.steps = {{{0, 4300}, {1, 700}, {2, 255}}, {{0}, {1}, {2}}, {{0}}, {{2}, {1}}};
    check_scenario(tested(), reference(), size == 72 ? with_fp8_cache(scenario) : scenario);
  }
}

TEST_P(CudaOps, DecodeTakesClustersOfEverySize) {
  for (const Heads& heads : {Heads{24, 8, 64}, {11, 1, 256}}) {
    Scenario scenario = sparsely_checked(heads, 1500);
    scenario.steps = {{{0, 1700}}, {}};
    for (int sequence = 1; sequence < 40; ++sequence) {
      scenario.steps[1].push_back({sequence, sequence < 4 ? 150 * sequence : 2});
    }
    for (const int count : {1, 2, 3, 9, 40}) {
      Step& step = scenario.steps.emplace_back();
      for (int sequence = 0; sequence < count; ++sequence) step.push_back({sequence});
    }
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(CudaOps, OneDecodeSplitTakesMorePagesThanAWarpHasLanes) {
  Scenario scenario = sparsely_checked({200, 200, 2}, 1500);
  scenario.steps = {{{0, 2200}}, {{0}}};
  check_scenario(tested(), reference(), scenario);
}

TEST_P(CudaOps, AnUploadMayBeLargerThanTheStagingRing) {
  std::vector<uint64_t> values(12 << 20);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i;
  EXPECT_TRUE(DeviceArray<uint64_t>(tested(), values).read() == values);
}

}  // namespace
}  // namespace foveal

#endif
