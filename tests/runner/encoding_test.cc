#include "runner/encoding.h"

#include <gmock/gmock.h>

#include <numeric>

#include "backends/host/shared_memory.h"
#include "backends/reference/reference_backend.h"
#include "base/parallel.h"

namespace foveal {
namespace {

using testing::Each;
using testing::ElementsAre;

/// Writes each item's number of rows into all of them, and notes those numbers.
struct CountingEncoder : Encoder {
  int row_width() const override { return 1; }
  MediaPlan plan_of_size(int rows) const override {
    return {.blocks = {{.grid_height = 1, .grid_width = rows}}};
  }
  EncoderPass encode(Workspace& /*workspace*/, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    auto* next = static_cast<float*>(out.data);
    for (const MediaItem* item : items) {
      sizes.push_back(item->plan.rows());
      next = std::fill_n(next, sizes.back(), static_cast<float>(sizes.back()));
    }
    for (const double share : {0.25, 0.5, 0.75, 1.0}) {
      ++blocks;
      co_yield share;
    }
  }

  mutable std::vector<int> sizes;
  mutable int blocks = 0;
};

TEST(Encoding, RanksShareAStepsItemsBySizeAndAllEndWithEveryRow) {
  constexpr int kRanks = 2;
  constexpr int kMostRows = 9;
  const std::array<CountingEncoder, kRanks> encoders;
  std::vector<EncodeJob> jobs;
  std::vector<float> expected;
  for (const int rows : {2, 3, 9, 4, 1}) {
    EncodeJob& job = jobs.emplace_back(std::make_shared<MediaItem>(encoders[0].plan_of_size(rows)),
                                       std::vector<int32_t>(rows));
    std::iota(job.rows.rbegin(), job.rows.rend(), expected.size());
    expected.insert(expected.end(), rows, static_cast<float>(rows));
  }

  const std::array backends = {make_reference_backend(DType::kFloat32),
                               make_reference_backend(DType::kFloat32)};
  const auto collectives = join_by_shared_memory(std::array{backends[0].get(), backends[1].get()});
  std::vector caches(kRanks, std::vector<float>(expected.size()));
  in_parallel(kRanks, [&](int rank) {
    collectives[rank]->connect();
    Workspace workspace(*backends[rank], 1024);
    const Matrix cache{caches[rank].data(), DType::kFloat32, static_cast<int>(expected.size()), 1,
                       1};
    encode_among_ranks(workspace, encoders[rank], jobs, kMostRows, cache,
                       {rank, kRanks, collectives[rank].get()});
  });
  EXPECT_THAT(encoders[0].sizes, ElementsAre(9, 1));
  EXPECT_THAT(encoders[1].sizes, ElementsAre(4, 3, 2));
  EXPECT_THAT(caches, Each(expected));
}

TEST(Encoding, ASlicedItemRunsItsBlocksInTurnAndReachesEveryRankAtTheEnd) {
  const std::array backends = {make_reference_backend(DType::kFloat32),
                               make_reference_backend(DType::kFloat32)};
  const auto collectives = join_by_shared_memory(std::array{backends[0].get(), backends[1].get()});
  in_parallel(2, [&](int rank) {
    collectives[rank]->connect();
    const CountingEncoder encoder;
    Workspace workspace(*backends[rank], 1024);
    std::vector<float> cache(3);
    EncodeSlice slice{{std::make_shared<MediaItem>(encoder.plan_of_size(2)), {2, 0}}};
    SlicedEncoding encoding(workspace, encoder, slice.job);
    for (const auto& [to, blocks] : {std::pair{0.1, 1}, {0.2, 1}, {0.7, 3}, {1.0, 4}}) {
      EXPECT_THAT(cache, Each(0));
      slice.from = std::exchange(slice.to, to);
      encoding.run(slice, {cache.data(), DType::kFloat32, 3, 1, 1},
                   {rank, 2, collectives[rank].get()});
      EXPECT_EQ(encoder.blocks, rank == 0 ? blocks : 0);
    }
    EXPECT_THAT(cache, ElementsAre(2, 0, 2));
  });
}

}  // namespace
}  // namespace foveal
