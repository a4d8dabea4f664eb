#include "backends/host/shared_memory.h"

#include <utility>

#include "base/error.h"
#include "base/rendezvous.h"

namespace foveal {
namespace {

/// Where ranks show each other their memory.
struct Noticeboard {
  explicit Noticeboard(int ranks) : rendezvous(ranks), addresses(ranks) {}

  Rendezvous rendezvous;
  std::vector<void*> addresses;
};

class SharedMemoryCollective final : public Collective {
 public:
  SharedMemoryCollective(std::shared_ptr<Noticeboard> board, Backend& backend, int rank)
      : board_(std::move(board)), backend_(backend), rank_(rank) {}

  void connect() override { idle_ = backend_.make_event(); }
  bool can_be_captured() const override { return false; }

  // Each rank sums a band of columns for all. The order of a sum is then the same in any batch.
  void all_reduce(Matrix values) override {
    if (values.rows == 0) return;
    show(values.data);
    const int first = values.cols * rank_ / ranks();
    const int width = values.cols * (rank_ + 1) / ranks() - first;
    const auto band_of = [&](int rank) {
      values.data = board_->addresses[rank];
      return values.col_range(first, width);
    };
    for (int rank = 1; rank < ranks(); ++rank) {
      backend_.run(
          CopyRows{.from = band_of(rank), .to = band_of(0), .count = values.rows, .add = true});
    }
    for (int rank = 1; rank < ranks(); ++rank) {
      backend_.run(CopyRows{.from = band_of(0), .to = band_of(rank), .count = values.rows});
    }
    meet();
  }

  void gather(const void* mine, void* all, size_t bytes) override {
    show(all);
    backend_.copy(static_cast<std::byte*>(board_->addresses[0]) + rank_ * bytes, mine, bytes);
    meet();
  }

  void broadcast(const void* from, void* to, size_t bytes, int root) override {
    if (rank_ == root && from != to) backend_.copy(to, from, bytes);
    show(to);
    if (rank_ != root) backend_.copy(to, board_->addresses[root], bytes);
    meet();
  }

  void launch(Graph& /*graph*/) override {
    throw InternalError("exchanges through shared memory are in no graph");
  }

  void abandon() override { board_->rendezvous.abandon(); }

 private:
  int ranks() const { return static_cast<int>(board_->addresses.size()); }

  /// Returns when every rank's queue is empty.
  void meet() {
    idle_->record();
    idle_->wait();
    board_->rendezvous.meet();
  }

  void show(void* address) {
    board_->addresses[rank_] = address;
    meet();
  }

  std::shared_ptr<Noticeboard> board_;
  Backend& backend_;
  int rank_;
  std::unique_ptr<Event> idle_;
};

}  // namespace

std::vector<std::unique_ptr<Collective>> join_by_shared_memory(std::span<Backend* const> backends) {
  const auto board = std::make_shared<Noticeboard>(static_cast<int>(backends.size()));
  std::vector<std::unique_ptr<Collective>> collectives;
  collectives.reserve(backends.size());
  for (int rank = 0; rank < std::ssize(backends); ++rank) {
    collectives.push_back(std::make_unique<SharedMemoryCollective>(board, *backends[rank], rank));
  }
  return collectives;
}

}  // namespace foveal
