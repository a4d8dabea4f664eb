#include "runner/collective_check.h"

#include <algorithm>
#include <vector>

#include "ops/collective.h"

namespace foveal {
namespace {

constexpr int kProbeCols = 256;
constexpr size_t kMostProbeRows = 16384;

/// NCCL picks its algorithm by size; each is chosen over a wider range than this factor.
constexpr size_t kProbeGrowth = 8;

/// Small whole numbers, so that sums over 64 ranks are exact in any type and order.
float probe_value(int rank, size_t index) { return static_cast<float>((index / 3 + rank) % 5); }

class CollectiveProbe {
 public:
  CollectiveProbe(Workspace& workspace, Rank rank, size_t rows)
      : backend_(workspace.backend()),
        rank_(rank),
        mine_(workspace.take(rows * row_bytes())),
        all_(workspace.take(rows * row_bytes() * rank.count)),
        seen_(backend_.allocate_host(rows * row_bytes() * rank.count)),
        done_(backend_.make_event()) {}

  void run(int rows, DType dtype) {
    Collective& collective = *rank_.collective;
    const Matrix mine{mine_, dtype, rows, kProbeCols, kProbeCols};
    const size_t count = size_t{kProbeCols} * rows;
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = probe_value(rank_.index, i);
    convert(values.data(), DType::kFloat32, seen_.get(), dtype, count);
    backend_.upload(mine.data, seen_.get(), bytes_of(mine));

    collective.gather(mine.data, all_, bytes_of(mine));
    expect("gather", all_, dtype, rank_.index == 0 ? count * rank_.count : 0,
           [&](size_t i) { return probe_value(static_cast<int>(i / count), i % count); });
    for (const int root : {0, rank_.count - 1}) {
      collective.broadcast(mine.data, all_, bytes_of(mine), root);
      expect("broadcast", all_, dtype, count, [&](size_t i) { return probe_value(root, i); });
    }
    collective.all_reduce(mine);
    expect("sum", mine.data, dtype, count, [&](size_t i) {
      float all_reduce = 0;
      for (int rank = 0; rank < rank_.count; ++rank) all_reduce += probe_value(rank, i);
      return all_reduce;
    });
  }

  static size_t row_bytes() { return kProbeCols * sizeof(float); }

 private:
  template <class Expected>
  void expect(const char* exchange, const void* on_device, DType dtype, size_t count,
              const Expected& expected) {
    backend_.download(seen_.get(), on_device, count * size_of(dtype));
    done_->record();
    done_->wait();
    std::vector<float> values(count);
    convert(seen_.get(), dtype, values.data(), DType::kFloat32, count);
    for (size_t i = 0; i < count; ++i) {
      if (values[i] == expected(i)) continue;
      throw LoadError(
          "a {} of {} between the ranks gave rank {} the value {} instead of {}; check the links "
          "between the GPUs, or set NCCL_P2P_DISABLE=1",
          exchange, format_bytes(count * size_of(dtype)), rank_.index, values[i], expected(i));
    }
  }

  Backend& backend_;
  Rank rank_;
  std::byte* mine_;
  std::byte* all_;
  Buffer seen_;
  std::unique_ptr<Event> done_;
};

}  // namespace

void check_collectives(Workspace& workspace, Rank rank, size_t free_bytes) {
  const Workspace::Scope scope(workspace);
  const size_t most_rows =
      std::min(kMostProbeRows, free_bytes / (rank.count + 1) / CollectiveProbe::row_bytes());
  CollectiveProbe probe(workspace, rank, most_rows);
  probe.run(1, DType::kFloat32);
  for (size_t rows = most_rows; rows > 0; rows /= kProbeGrowth) {
    probe.run(static_cast<int>(rows), workspace.backend().traits().activation_type);
  }
}

}  // namespace foveal
