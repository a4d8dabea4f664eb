// Values worked out by hand, which pin the definition that the op suite holds the others to.

#include <cmath>
#include <numbers>
#include <utility>

#include "backends/reference/reference_backend.h"
#include "tests/backends/harness.h"

namespace foveal {
namespace {

class Reference : public testing::Test {
 protected:
  static Matrix view(Table& table) {
    return {table.values.data(), DType::kFloat32, table.rows, table.cols, table.cols};
  }

  static testing::AssertionResult holds(const Table& got, const std::vector<float>& want) {
    return is_close(got, {got.rows, static_cast<int>(want.size()) / got.rows, want},
                    {.absolute = 2e-6});
  }

  static Table blank(int rows, int cols) { return {rows, cols, std::vector<float>(rows * cols)}; }

  /// Prefills one sequence of at most a page.
  Table attend(PagedAttention::Spec spec, Table qkv, const std::vector<int32_t>& last_visible) {
    spec.max_tokens = qkv.rows;
    spec.max_sequences = 1;
    const auto op = backend_->make<PagedAttention>(spec);
    const Buffer page = backend_->allocate(16 * op->token_bytes());
    const int32_t zeros[3] = {};
    const int32_t indices[] = {0, 1, 2};
    Table out = blank(qkv.rows, spec.heads.query * spec.heads.size);
    op->run({.tokens = qkv.rows,
             .sequences = 1,
             .groups = 1,
             .table_starts = zeros,
             .pages = zeros,
             .token_sequences = zeros,
             .token_indices = indices,
             .last_visible = last_visible.data()},
            {.base = page.get(), .page_count = 1}, view(qkv), view(out));
    return out;
  }

  /// Which tokens a hundred draws give, as a set of bits.
  int drawn(Table logits, SampleRow row) {
    const auto sampler = backend_->make<Sampler>({.vocabulary = logits.cols, .max_rows = 1});
    int tokens = 0;
    for (; row.index < 100; ++row.index) {
      SampleResult result{};
      sampler->run({.logits = view(logits), .rows = {{&row, 1}, &row}, .results = &result});
      tokens |= 1 << result.token;
    }
    return tokens;
  }

  std::unique_ptr<Backend> backend_ = make_reference_backend(DType::kBFloat16);
};

TEST_F(Reference, LinearRoundsParametersAndPutsTheGateAbove) {
  Table in{1, 2, {2, -1}};
  const auto run = [&](Activation activation, bool gated) {
    Table out = blank(1, gated ? 1 : 2);
    backend_
        ->make<Linear>({.weight = Weight({1.001f, 2, 3, 4}, 2, 2),
                        .bias = Weight({1, 0.5f}, 1, 2),
                        .activation = activation,
                        .gated = gated,
                        .max_rows = 1})
        ->run(view(in), view(out));
    return out;
  };
  EXPECT_TRUE(holds(run(Activation::kNone, false), {1, 2.5f}));
  EXPECT_TRUE(holds(run(Activation::kSilu, true), {0.7310586f * 2.5f}));
  EXPECT_TRUE(holds(run(Activation::kGeluTanh, true), {0.8411920f * 2.5f}));
  EXPECT_TRUE(holds(run(Activation::kGeluExact, true), {0.8413447f * 2.5f}));
  EXPECT_TRUE(holds(run(Activation::kGeluQuick, true), {0.8457958f * 2.5f}));
}

TEST_F(Reference, EmbeddingResolvesPendingTokensAndZeroesOthersShares) {
  const TokenId ids[] = {11, -2, 9, 12};
  const TokenId latest[] = {11, 10};
  Table out = blank(4, 1);
  backend_->make<Embedding>({.table = Weight({3, 5}, 2, 1), .first_id = 10, .scale = 2})
      ->run(ids, latest, view(out));
  EXPECT_TRUE(holds(out, {10, 6, 0, 0}));
}

TEST_F(Reference, NormsPutEpsilonUnderTheRoot) {
  Table values{1, 2, {1, 7}};
  Table out = blank(1, 2);
  backend_->make<Norm>({.weight = Weight({2, 5}, 1, 2), .epsilon = 11, .weight_offset = 1})
      ->run(view(values), view(out));
  EXPECT_TRUE(holds(out, {0.5f, 7}));
  backend_
      ->make<Norm>({.kind = Norm::Kind::kLayer,
                    .weight = Weight({4, 8}, 1, 2),
                    .bias = Weight({1, 2}, 1, 2),
                    .epsilon = 7})
      ->run(view(values), view(out));
  EXPECT_TRUE(holds(out, {-2, 8}));
}

TEST_F(Reference, AttentionWeighsTheVisibleValues) {
  // With this scale, keys of 0, 1 and 2 weigh 1, 2 and 4.
  PagedAttention::Spec spec{.heads = {1, 1, 1}, .scale = std::numbers::ln2_v<float>};
  const Table qkv{3, 3, {1, 0, 3, 1, 1, 6, 1, 2, 12}};
  EXPECT_TRUE(holds(attend(spec, qkv, {0, 1, 2}), {3, 5, 9}));
  EXPECT_TRUE(holds(attend(spec, qkv, {1, 1, 2}), {5, 5, 9}));
  spec.window_tokens = 2;
  EXPECT_TRUE(holds(attend(spec, qkv, {0, 1, 2}), {3, 5, 10}));
  spec.soft_cap = std::exchange(spec.scale, 100);  // Now they weigh 1, 2 and 2.
  EXPECT_TRUE(holds(attend(spec, qkv, {0, 1, 2}), {3, 5, 9}));
  EXPECT_TRUE(holds(attend({.heads = {4, 2, 1}}, {1, 8, {1, 1, 1, 1, 1, 1, 5, 7.001f}}, {0}),
                    {5, 5, 7, 7}));
}

TEST_F(Reference, AnFp8CacheRoundsToEvenAndSaturates) {
  EXPECT_TRUE(holds(attend({.heads = {1, 1, 3}, .fp8_cache = true},
                           {1, 9, {1, 1, 1, 1, 1, 1, 17, 1.2f, -1e6f}}, {0}),
                    {16, 1.25f, -448}));
}

TEST_F(Reference, RopeTurnsEachPairByItsOwnAxis) {
  // The first token's query and the second's key are the first channel and its partner. A quarter
  // turn takes one to the other, so that the second value weighs 3 where the first weighs 1.
  for (const int partner : {1, 2}) {
    Table qkv = blank(2, 15);
    qkv.row(0)[0] = 1;
    qkv.row(1)[5 + partner] = 1;
    qkv.row(1)[10] = 4;
    const int32_t starts[] = {0, 2};
    const Position positions[] = {{5, 1, 7}, {9, 0, 2}};
    Table out = blank(2, 5);
    backend_
        ->make<SegmentAttention>(
            {.heads = {1, 1, 5},
             .scale = std::log(3.0f) / 4,
             .rope = {.frequencies = {std::numbers::pi_v<float> / 2, 1},
                      .axes = {1, 0},
                      .pairing = partner == 1 ? Rope::Pairing::kAdjacent : Rope::Pairing::kHalves,
                      .magnitude = 2},
             .max_tokens = 2})
        ->run({starts, starts}, positions, view(qkv), view(out));
    EXPECT_TRUE(holds(out, {3, 0, 0, 0, 0, 2, 0, 0, 0, 0}));
  }
}

TEST_F(Reference, PatchesGoByBlockAndRepeatTheLastFrame) {
  uint8_t pixels[2 * 4 * 3];
  for (int i = 0; i < 24; ++i) pixels[i] = i;
  Table out = blank(8, 6);
  backend_->run(CutPatches{.pixels = pixels,
                           .height = 2,
                           .width = 4,
                           .patch_size = 1,
                           .temporal_size = 2,
                           .merge_size = 2,
                           .mean = {0, 0, 1},
                           .deviation = {1 / 255.0f, 1 / 255.0f, 2},
                           .to = view(out)});
  EXPECT_TRUE(holds(out.row_range(2, 1), {12, 12, 13, 13, -0.472549f, -0.472549f}));
  EXPECT_TRUE(holds(out.row_range(4, 1), {6, 6, 7, 7, -0.484314f, -0.484314f}));
}

TEST_F(Reference, FiltersApplyInOrderToWhatIsLeft) {
  const Table logits{1, 4, {std::log(0.2f), std::log(0.4f), std::log(0.1f), std::log(0.3f)}};
  EXPECT_EQ(drawn(logits, {}), 0b0010);
  EXPECT_EQ(drawn(logits, {.temperature = 1}), 0b1111);
  EXPECT_EQ(drawn(logits, {.temperature = 1, .min_p = 0.4f}), 0b1011);
  EXPECT_EQ(drawn(logits, {.temperature = 0.5f, .min_p = 0.4f}), 0b1010);
  EXPECT_EQ(drawn(logits, {.temperature = 1, .top_k = 2}), 0b1010);
  EXPECT_EQ(drawn(logits, {.temperature = 1, .top_p = 0.75f}), 0b1011);
  EXPECT_EQ(drawn(logits, {.temperature = 1, .top_k = 3, .top_p = 0.75f}), 0b1010);
}

TEST_F(Reference, LogprobsAreTheLogSoftmax) {
  Table logits{1, 3, {5, 5 + std::numbers::ln2_v<float>, 5}};
  const SampleRow row{.scored_token = 2, .top_logprobs = 2};
  SampleResult result{};
  TokenLogprob top[2];
  backend_->make<Sampler>({.vocabulary = 3, .max_rows = 1})
      ->run({.logits = view(logits), .rows = {{&row, 1}, &row}, .results = &result, .top = top});
  EXPECT_NEAR(result.logprob, std::log(0.25), 1e-6);
  EXPECT_EQ(result.rank, 2);
  EXPECT_NEAR(top[0].logprob, std::log(0.5), 1e-6);
  EXPECT_EQ(top[0].token, 1);
  EXPECT_EQ(top[1].token, 0);
}

}  // namespace
}  // namespace foveal
