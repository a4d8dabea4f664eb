#include <cmath>

#include "tests/backends/attention_rig.h"

namespace foveal {
namespace {

constexpr int kHeadSizes[] = {1, 6, 20, 64, 72, 80, 128, 200, 256, 330, 512};

/// A general size and two that have fast kernels.
constexpr Heads kTypicalHeads[] = {{4, 2, 20}, {3, 1, 64}, {2, 1, 128}};

/// A layer with a whole rope, and the short lives of four sequences: prefill, chunks that go on
/// from inside a page, decode beside prefill, nothing at all, and decode with padding.
Scenario short_scenario(const Heads& heads) {
  return {.spec = {.heads = heads, .scale = scale_for(heads), .rope = make_rope(heads.size / 2)},
          .steps = {{{0, 37}, {1, 63}, {2, 2}},
                    {{1, 1}, {2, 1}, {0, 45}, {3, 1}},
                    {},
                    {{3}, {1}, {0}, {2}, {kPadding}, {kPadding}},
                    {{1}}}};
}

Norm::Spec head_norm(uint64_t seed, int size, float offset) {
  return {.weight = random_weight(seed, 1, size, 1 - offset, 0.5f),
          .epsilon = 0.05f,
          .weight_offset = offset};
}

TEST_P(Ops, AttentionTakesAnyHeadSize) {
  for (const int size : kHeadSizes) {
    check_scenario(tested(), reference(), short_scenario({4, 2, size}));
  }
}

TEST_P(Ops, AttentionSharesKeysAmongAnyNumberOfQueryHeads) {
  for (const Heads& heads : {Heads{3, 3, 128},
                             {6, 2, 64},
                             {8, 2, 128},
                             {7, 1, 128},
                             {14, 2, 20},
                             {16, 1, 64},
                             {40, 1, 32}}) {
    Scenario scenario = short_scenario(heads);
    scenario.checked_every = 3;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionTakesStridedAndUnalignedViews) {
  for (const Heads& heads : kTypicalHeads) {
    for (const Layout layout : {Layout::kStrided, Layout::kUnaligned}) {
      Scenario scenario = short_scenario(heads);
      scenario.layout = layout;
      check_scenario(tested(), reference(), scenario);
    }
  }
}

TEST_P(Ops, AttentionNormalizesQueriesAndKeys) {
  for (const Heads& heads : kTypicalHeads) {
    Scenario scenario = short_scenario(heads);
    const float offset = heads.size == 64 ? 1 : 0;
    scenario.spec.key_norm = head_norm(1, heads.size, offset);
    if (heads.size == 20) check_scenario(tested(), reference(), scenario);
    scenario.spec.query_norm = head_norm(2, heads.size, offset);
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionNormalizesValuesAndTakesThemFromKeysOrFromAnotherLayer) {
  for (const Heads& heads : {Heads{4, 2, 20}, {2, 1, 256}, {4, 2, 512}}) {
    for (const KvSource source : {KvSource::kOwn, KvSource::kKeysAsValues, KvSource::kShared}) {
      SCOPED_TRACE(static_cast<int>(source));
      Scenario scenario = short_scenario(heads);
      scenario.spec.source = source;
      scenario.spec.window_tokens = heads.size == 256 ? 40 : 0;
      scenario.steps.push_back({{0, 4}, {1, 3}});
      scenario.first_verifying_step = 5;
      scenario.checked_every = 5;
      if (source != KvSource::kOwn) check_scenario(tested(), reference(), with_fp8_cache(scenario));
      scenario.spec.value_norm = head_norm(3, heads.size, 0);
      if (source != KvSource::kOwn) {
        scenario.spec.query_norm = head_norm(1, heads.size, 0);
        scenario.spec.key_norm = head_norm(2, heads.size, 0);
      }
      check_scenario(tested(), reference(), scenario);
    }
  }
}

TEST_P(Ops, AttentionWithHeadsOf512TakesLongContextsWindowsAndImages) {
  for (const auto& [heads, window] : {std::pair(Heads{16, 1, 512}, 0), {{3, 3, 512}, 100}}) {
    Scenario scenario = short_scenario(heads);
    scenario.spec.window_tokens = window;
    scenario.spec.query_norm = head_norm(1, heads.size, 0);
    scenario.steps = {{{0, heads.query == 16 ? 1700 : 300}, {1, 126, 5, 100}},
                      {{1}, {0, 70}},
                      {{1}, {0}, {kPadding}},
                      {{0}}};
    scenario.checked_every = 199;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionRotatesByEveryKindOfRope) {
  for (const Heads& heads : kTypicalHeads) {
    Rope scaled = make_rope(heads.size / 2, 3);
    scaled.magnitude = 1.1f;
    for (const Rope& rope : {Rope(), scaled, make_rope(heads.size / 4 - 1),
                             make_rope(heads.size / 4, 3, Rope::Pairing::kAdjacent)}) {
      Scenario scenario = short_scenario(heads);
      scenario.spec.rope = rope;
      scenario.first_position = 250'000;
      scenario.checked_every = 2;
      check_scenario(tested(), reference(), scenario);
    }
  }
}

TEST_P(Ops, AttentionVerifiesDraftsAndOverwritesRejectedOnes) {
  const auto drafts = [](int sequence, int tokens, int rejected) {
    return Chunk{.sequence = sequence, .tokens = tokens, .rejected = rejected};
  };
  const Chunk empty{kPadding, 0};
  for (const Heads& heads : {Heads{4, 2, 20}, {9, 3, 64}, {4, 1, 128}, {2, 1, 256}}) {
    Scenario scenario{
        .spec = {.heads = heads, .scale = scale_for(heads), .rope = make_rope(heads.size / 2)},
        .steps = {{{0, 58}, {1, heads.size == 64 ? 700 : 120}, {2, 1}},
                  {drafts(0, 16, 12), drafts(1, 16, 0), drafts(2, 7, 6), {kPadding}, empty},
                  {drafts(2, 16, 3), drafts(0, 8, 7), drafts(1, 16, 9), empty, empty},
                  {drafts(1, 2, 1), empty},
                  {{0}, {1}, {2}}},
        .checked_every = 2,
        .captured = true,
        .first_verifying_step = 1};
    scenario.spec.key_norm = head_norm(1, heads.size, 0);
    check_scenario(tested(), reference(), scenario);
    scenario.spec.key_norm.reset();
    scenario.spec.window_tokens = 5;
    check_scenario(tested(), reference(), with_fp8_cache(scenario));
  }
}

TEST_P(Ops, AttentionSkipsTheFirstToken) {
  for (const Heads& heads : kTypicalHeads) {
    Scenario scenario = short_scenario(heads);
    scenario.spec.skips_first = true;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionCapsScores) {
  for (const Heads& heads : kTypicalHeads) {
    Scenario scenario = short_scenario(heads);
    scenario.spec.soft_cap = 2;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionSurvivesScoresWhoseExponentOverflows) {
  for (const Heads& heads : kTypicalHeads) {
    Scenario scenario = short_scenario(heads);
    scenario.spec.scale = scale_for(heads, 50);
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionKeepsToItsWindowAndReadsNoFreedPage) {
  for (const Heads& heads : kTypicalHeads) {
    for (const int window : {1, 5, 64, 100}) {
      Scenario scenario = short_scenario(heads);
      scenario.spec.window_tokens = window;
      scenario.steps = {{{0, 227}, {1, 126}, {2, 3}},
                        {{1}, {2}, {0, 70}},
                        {{1}, {0}, {2}},
                        {{1}, {0}, {kPadding}},
                        {{0, 2}, {1, 140}}};
      scenario.checked_every = 3;
      check_scenario(tested(), reference(), scenario);
    }
  }
}

TEST_P(Ops, AttentionLetsImagesSeeBothWays) {
  for (const Heads& heads : {Heads{4, 2, 20}, {2, 1, 128}, {2, 1, 256}}) {
    for (const int window : {0, 48}) {
      Scenario scenario = short_scenario(heads);
      scenario.spec.window_tokens = window;
      scenario.steps = {{{0, 170, 5, 150}, {1, 9, 0, 9}}, {{1}, {0, 40, 30, 10}, {2, 70, 62, 4}}};
      scenario.checked_every = 2;
      check_scenario(tested(), reference(), scenario);
    }
  }
}

TEST_P(Ops, AttentionPrefillsManyTiles) {
  for (const Heads& heads : {Heads{3, 1, 64}, {2, 2, 72}, {8, 2, 128}, {2, 1, 256}}) {
    Scenario scenario = short_scenario(heads);
    scenario.steps = {{{0, 403}, {1, 129}, {2, 128}}, {{1}, {0, 301}, {2, 256}}};
    scenario.checked_every = 7;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionDecodesLongContexts) {
  for (const auto& [heads, window] :
       {std::pair(Heads{4, 1, 128}, 0), {{2, 2, 20}, 0}, {{2, 1, 64}, 1030}}) {
    Scenario scenario = short_scenario(heads);
    scenario.spec.window_tokens = window;
    scenario.spec.max_context = 40'000;
    scenario.steps = {{{0, 2600}}, {{1, 1023}, {2, 5}}, {{0}}, {{2}, {0}, {1}, {kPadding}},
                      {{1}, {0}},  {{1}, {0, 3}}};
    scenario.checked_every = 97;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AttentionDecodesManySequences) {
  Scenario scenario = short_scenario({4, 2, 64});
  scenario.steps.assign(2, {});
  for (int sequence = 0; sequence < 150; ++sequence) {
    scenario.steps[0].push_back({sequence, 1 + sequence * 5 % 23});
    scenario.steps[1].push_back({149 - sequence});
  }
  scenario.checked_every = 5;
  check_scenario(tested(), reference(), scenario);
}

TEST_P(Ops, AttentionReplaysAGraphWithOtherLengths) {
  Scenario scenario = short_scenario({4, 1, 128});
  scenario.spec.query_norm = head_norm(1, 128, 0);
  scenario.spec.key_norm = head_norm(2, 128, 0);
  scenario.steps = {
      {{0, 3}, {1, 1100}, {2, 63}}, {{0}, {kPadding}, {kPadding}}, {{1}, {2}, {0}},
      {{2}, {1}, {kPadding}},       {{0}, {1, 70}, {2, 5}},        {{1}, {0, 5}, {2, 70}}};
  scenario.checked_every = 13;
  scenario.captured = true;
  check_scenario(tested(), reference(), scenario);
}

TEST_P(Ops, AttentionPassesOnANanKeyToTheTokensThatSeeIt) {
  Scenario scenario = short_scenario({4, 2, 64});
  scenario.spec.rope = {};
  scenario.edit = [](int step, Table& qkv) {
    if (step < 2) qkv.row(step == 0 ? 30 : 1)[5 * 64 + 9] = NAN;
  };
  scenario.expects_nan = true;
  check_scenario(tested(), reference(), scenario);
  check_scenario(tested(), reference(), with_fp8_cache(scenario));
}

TEST_P(Ops, AnFp8CacheTakesOneByteForEachChannel) {
  const PagedAttention::Spec spec{.heads = {4, 2, 128}, .fp8_cache = true};
  EXPECT_EQ(tested().make<PagedAttention>(spec)->token_bytes(), 2 * 2 * 128);
}

TEST_P(Ops, AnFp8CacheTakesAnyHeadSize) {
  for (const int size : kHeadSizes) {
    Scenario scenario = with_fp8_cache(short_scenario({4, 2, size}));
    scenario.layout = size == 72 ? Layout::kUnaligned : Layout::kContiguous;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AnFp8CacheServesWindowsCapsImagesAndLongContexts) {
  for (const auto& [heads, window] :
       {std::pair(Heads{18, 1, 20}, 100), {{4, 1, 128}, 0}, {{2, 1, 256}, 300}}) {
    Scenario scenario = with_fp8_cache(short_scenario(heads));
    scenario.spec.window_tokens = window;
    scenario.spec.soft_cap = heads.size == 256 ? 2 : 0;
    scenario.steps = {{{0, 703}, {1, 126, 5, 100}},
                      {{1}, {0, 170}},
                      {{1}, {0}, {kPadding}},
                      {{0}},
                      {{0, 2}, {1, 140}}};
    scenario.checked_every = 23;
    check_scenario(tested(), reference(), scenario);
  }
}

TEST_P(Ops, AnFp8CacheSaturates) {
  constexpr int kChannels = 2 * 64;  // Of each of the queries, the keys and the values.
  Scenario scenario = with_fp8_cache(short_scenario({2, 2, 64}));
  scenario.edit = [](int /*step*/, Table& qkv) {
    for (size_t i = 0; i < qkv.values.size(); ++i) {
      qkv.values[i] *= i % qkv.cols < kChannels ? 1.0f / 512 : 512;
    }
    if (qkv.rows > 0) qkv.row(0)[2 * kChannels] = INFINITY;
  };
  check_scenario(tested(), reference(), scenario);
}

// Without their scales, most of these keys would saturate, and values would round otherwise.
TEST_P(Ops, AnFp8CacheTakesScales) {
  constexpr int kChannels = 2 * 64;
  Scenario scenario = with_fp8_cache(short_scenario({2, 2, 64}));
  scenario.spec.key_scale = {std::vector{23.3f}, 1, 1};
  scenario.spec.value_scale = {std::vector{0.0093f}, 1, 1};
  scenario.edit = [](int /*step*/, Table& qkv) {
    for (size_t i = 0; i < qkv.values.size(); ++i) {
      const size_t kind = i % qkv.cols / kChannels;
      qkv.values[i] *= kind == 0 ? 1.0f / 1024 : kind == 1 ? 1024 : 1;
    }
  };
  check_scenario(tested(), reference(), scenario);
}

SegmentAttention::Spec tower(const Heads& heads) {
  return {.heads = heads, .scale = scale_for(heads), .rope = make_rope(heads.size / 2, 2)};
}

TEST_P(Ops, SegmentAttentionTakesAnyHeadSize) {
  for (const int size : kHeadSizes) {
    check_segments(tested(), reference(), tower({2, 2, size}), {5, 1, 70, 33});
  }
}

TEST_P(Ops, SegmentAttentionTakesAnyViewRopeAndSharing) {
  for (const Layout layout : kLayouts) {
    SegmentAttention::Spec spec = tower({6, 2, 72});
    check_segments(tested(), reference(), spec, {64, 17}, layout);
    spec.rope = {};
    check_segments(tested(), reference(), spec, {3, 65}, layout);
    spec.rope = make_rope(11, 3, Rope::Pairing::kAdjacent);
    check_segments(tested(), reference(), spec, {31}, layout);
  }
}

TEST_P(Ops, SegmentAttentionNormalizesQueriesKeysAndValues) {
  for (const int size : {20, 64, 72}) {
    SegmentAttention::Spec spec = tower({2, 2, size});
    spec.query_norm = head_norm(1, size, 0);
    spec.key_norm = head_norm(2, size, 1);
    if (size != 64) spec.value_norm = head_norm(3, size, 0);
    check_segments(tested(), reference(), spec, {70, 9});
  }
}

TEST_P(Ops, SegmentAttentionTakesNoSegmentsManyOrLongOnes) {
  check_segments(tested(), reference(), tower({2, 2, 64}), {});
  check_segments(tested(), reference(), tower({2, 2, 64}), std::vector(140, 4));
  check_segments(tested(), reference(), tower({2, 2, 64}), {256, 300});
  check_segments(tested(), reference(), tower({2, 2, 72}), {129, 650, 16});
  check_segments(tested(), reference(), tower({1, 1, 128}), {7, 420});
}

}  // namespace
}  // namespace foveal
