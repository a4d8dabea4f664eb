#include "runner/collective_check.h"

#include <gmock/gmock.h>

#include <array>
#include <string>

#include "backends/host/shared_memory.h"
#include "backends/reference/reference_backend.h"
#include "base/parallel.h"

namespace foveal {
namespace {

/// Loses the end of one kind of exchange, once that is large.
class LossyCollective : public Collective {
 public:
  LossyCollective(Collective& sound, std::string_view fault) : sound_(sound), fault_(fault) {}

  void connect() override { sound_.connect(); }
  bool can_be_captured() const override { return false; }
  void launch(Graph& graph) override { sound_.launch(graph); }
  void abandon() override { sound_.abandon(); }
  void all_reduce(Matrix values) override {
    sound_.all_reduce(values.row_range(0, values.rows - loses("sum", bytes_of(values))));
  }
  void gather(const void* mine, void* all, size_t bytes) override {
    sound_.gather(mine, all, bytes - sizeof(float) * loses("gather", bytes));
  }
  void broadcast(const void* from, void* to, size_t bytes, int root) override {
    sound_.broadcast(from, to, bytes - sizeof(float) * loses("broadcast", bytes), root);
  }

 private:
  int loses(std::string_view exchange, size_t bytes) const {
    return exchange == fault_ && bytes > 100'000 ? 1 : 0;
  }

  Collective& sound_;
  std::string_view fault_;
};

/// What each of three ranks makes of it. One that fails must not leave the others waiting.
std::array<std::string, 3> verdicts_on(std::string_view fault) {
  std::array<std::string, 3> verdicts;
  std::vector<std::unique_ptr<Backend>> owned;
  std::vector<Backend*> backends;
  std::vector<Workspace> workspaces;
  for (size_t rank = 0; rank < verdicts.size(); ++rank) {
    backends.push_back(owned.emplace_back(make_reference_backend(DType::kFloat32)).get());
    workspaces.emplace_back(*backends.back(), kCollectiveCheckBytes);
  }
  const auto collectives = join_by_shared_memory(backends);
  in_parallel(3, [&](int rank) {
    LossyCollective collective(*collectives[rank], fault);
    collective.connect();
    try {
      check_collectives(workspaces[rank], {rank, 3, &collective}, kCollectiveCheckBytes);
    } catch (const Error& error) {
      verdicts[rank] = error.what();
      collective.abandon();
    }
  });
  return verdicts;
}

TEST(CollectiveCheck, SoundCollectivesPass) { EXPECT_THAT(verdicts_on("none"), testing::Each("")); }

TEST(CollectiveCheck, ACollectiveThatLosesItsEndIsNamedAndStopsEveryRank) {
  for (const std::string fault : {"sum", "gather", "broadcast"}) {
    const auto verdicts = verdicts_on(fault);
    EXPECT_THAT(verdicts, testing::Contains(testing::StartsWith("a " + fault + " of ")));
    EXPECT_THAT(verdicts, testing::Each(testing::Ne("")));
  }
}

}  // namespace
}  // namespace foveal
