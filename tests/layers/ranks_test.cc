#include <gmock/gmock.h>

#include <deque>
#include <functional>
#include <vector>

#include "backends/host/shared_memory.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/parallel.h"
#include "layers/attention.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "layers/vocabulary.h"

namespace foveal {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pair;
using testing::Pointwise;
using testing::ThrowsMessage;

constexpr int kTokens = 5;
constexpr int kChannels = 24;

/// One rank of a model with random weights, which are the same on every rank. The reference back
/// end's device memory is the host's.
struct TestRank {
  explicit TestRank(Rank rank) : root(shared, rank) {}

  std::unique_ptr<Backend> backend = make_reference_backend(DType::kFloat32);
  TensorStore tensors{std::nullopt, {}};
  Loader::Shared shared{
      *backend, tensors, {.tokens = kTokens, .sequences = 1, .context = kTokens, .logit_rows = 2}};
  Loader root;
};

Matrix matrix_of(std::vector<float>& values, int cols) {
  return {values.data(), DType::kFloat32, static_cast<int>(values.size()) / cols, cols, cols};
}

std::vector<float> random_input(int rows) {
  return Weight(RandomValues{.key = 1, .spread = 1}, rows, kChannels).to_floats(DType::kFloat32);
}

using MakeBranch = std::function<std::unique_ptr<Branch>(const Loader&)>;

std::vector<float> partial_of(const MakeBranch& make, Rank rank) {
  TestRank test(rank);
  const std::unique_ptr<Branch> branch = make(test.root / "branch");
  test.backend->finish_loading();
  test.root.claim_cache({.token_bytes = 4});  // An MLP claims none, and a layout needs one.
  const CacheLayout layout = plan_cache(test.shared.cache_needs, 16);
  const Buffer cache = test.backend->allocate(2 * layout.page_bytes);

  const int32_t query_starts[] = {0, kTokens};
  const int32_t zeros[kTokens] = {};
  const int32_t indices[kTokens] = {0, 1, 2, 3, 4};
  const Position positions[kTokens] = {{0, 0, 0}, {1, 1, 1}, {2, 2, 2}, {2, 2, 3}, {2, 3, 2}};
  const PageId page = 1;
  Workspace workspace(*test.backend, 1 << 16);
  const Step step{.workspace = workspace,
                  .batch = {.tokens = kTokens,
                            .sequences = 1,
                            .max_query_tokens = kTokens,
                            .groups = 1,
                            .query_starts = query_starts,
                            .context_lengths = query_starts + 1,
                            .table_starts = zeros,
                            .pages = &page,
                            .token_sequences = zeros,
                            .token_indices = indices,
                            .last_visible = indices,
                            .positions = positions},
                  .cache = {cache.get(), 2, &layout}};
  std::vector<float> values = random_input(kTokens);
  EXPECT_EQ(branch->run(step, matrix_of(values, kChannels)).values.data, values.data());
  return values;
}

void expect_partials_to_sum_to_the_whole(const MakeBranch& make) {
  const std::vector<float> whole = partial_of(make, {});
  for (const int count : {2, 4}) {
    std::vector<float> sum(whole.size());
    for (int index = 0; index < count; ++index) {
      const std::vector<float> partial = partial_of(make, {index, count});
      EXPECT_NE(partial, whole);
      std::ranges::transform(sum, partial, sum.begin(), std::plus());
    }
    EXPECT_THAT(sum, Pointwise(FloatNear(1e-5f), whole)) << count << " ranks";
  }
}

std::unique_ptr<Branch> make_attention(const Loader& in) {
  return std::make_unique<Attention>(in, Attention::Config{.channels = kChannels,
                                                           .heads = {8, 2, 12},
                                                           .scale = 0.5f,
                                                           .rope = axial_rope(12, 100),
                                                           .head_norm_epsilon = 1e-6f,
                                                           .input_bias = true,
                                                           .output_bias = true});
}

TEST(Ranks, AttentionSplitsByHeadEvenWithFewerKeyHeadsThanRanks) {
  expect_partials_to_sum_to_the_whole(make_attention);
}

TEST(Ranks, AGatedMlpSplitsItsGateAndUpProjectionsAlike) {
  expect_partials_to_sum_to_the_whole([](const Loader& in) {
    return std::make_unique<GatedMlp>(
        in, GatedMlp::Config{.channels = kChannels, .width = 116, .bias = true});
  });
}

TEST(Ranks, ACountThatDoesNotDivideIsNamed) {
  EXPECT_THAT([] { partial_of(make_attention, {0, 3}); },
              ThrowsMessage<LoadError>(HasSubstr("8 attention heads")));
}

TEST(Ranks, AWidthIsSharedInWholeFp8BlocksEvenIfUnequally) {
  const Weight codes(RandomValues{}, kScaleBlock, int64_t{6} * kScaleBlock);
  const Weight fp8 = Weight::block_fp8(codes, Weight(RandomValues{}, 1, 6));
  std::vector<std::pair<int, int>> shards;
  for (int index = 0; index < 4; ++index) {
    const Shard shard = Rank{index, 4}.shard_of_width(fp8);
    shards.emplace_back(shard.first, shard.count);
  }
  EXPECT_THAT(shards, ElementsAre(Pair(0, 128), Pair(128, 256), Pair(384, 128), Pair(512, 256)));
  const Rank of_eight{7, 8};
  EXPECT_THROW(of_eight.shard_of_width(fp8), SplitError);
  EXPECT_EQ(of_eight.shard_of_width(codes).count, 128);
}

TEST(Ranks, TheVocabularySplitsByTokenId) {
  constexpr int kSize = 11;
  constexpr int kRows = 2;
  const auto run = [](int count) {
    std::deque<TestRank> ranks;
    std::vector<Backend*> backends(count);
    for (int index = 0; index < count; ++index) {
      backends[index] = ranks.emplace_back(Rank{index, count}).backend.get();
    }
    const std::vector<std::unique_ptr<Collective>> collectives = join_by_shared_memory(backends);
    std::vector<float> logits;
    std::vector<std::vector<float>> embedded(count, std::vector<float>(size_t{kRows} * kChannels));
    in_parallel(count, [&](int index) {
      collectives[index]->connect();
      const Loader root(ranks[index].shared,
                        {index, count, count > 1 ? collectives[index].get() : nullptr});
      const Vocabulary vocabulary =
          load_vocabulary(root / "table", root / "head", {kSize, kChannels, true});
      Workspace workspace(*backends[index], 1 << 16);
      std::vector<float> hidden = random_input(kRows);
      const Matrix predicted = vocabulary.head->run(workspace, matrix_of(hidden, kChannels));
      const auto* values = static_cast<const float*>(predicted.data);
      if (index == 0) logits.assign(values, values + ptrdiff_t{kRows} * kSize);
      const TokenId ids[kRows] = {1, kSize - 1};
      vocabulary.embedding.run(ids, nullptr, matrix_of(embedded[index], kChannels));
    });
    EXPECT_THAT(embedded, Each(embedded.front()));
    return std::pair(logits, embedded.front());
  };
  EXPECT_EQ(run(3), run(1));
}

}  // namespace
}  // namespace foveal
