#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace foveal::cuda {

/// What a product reads first: the start of `rows` rows in each of `runs` runs of a weight's rows,
/// and the same in the second half of a gated weight.
struct Preview {
  const std::byte* data = nullptr;
  int64_t row_bytes = 0;
  int half_rows = 0;  // In a weight that is not gated, all of them.
  int halves = 1;
  int runs = 0;
  int run_rows = 0;
  int rows = 0;
  int bytes = 0;  // Of each row; a multiple of 16.
};

/// Tells each product of a graph which weight comes after its own. As it ends, the product has the
/// start of that one fetched into the L2 cache, so that memory stays busy between the two. The
/// order is learnt by recording the graph twice. Outside a recording nothing is read ahead.
class ReadAhead {
 public:
  /// Calls `record` once or twice, and returns its last result.
  template <class Record>
  auto record(Record record) {
    const Recording recording(*this);
    auto graph = record();
    if (!asked_) return graph;
    known_ = true;
    return record();
  }

  /// Each op that streams much memory calls this as it is enqueued: with what it will read first,
  /// or with nothing if that is not known beforehand.
  void announce(const Preview& own = {}) {
    if (!recording_) return;
    if (known_) {
      ++position_;
    } else {
      previews_.push_back(own);
    }
  }

  /// What follows the op announced last.
  Preview next() {
    asked_ = recording_;
    return known_ && position_ < previews_.size() ? previews_[position_] : Preview{};
  }

 private:
  struct Recording {
    explicit Recording(ReadAhead& owner) : owner(owner) { owner.recording_ = true; }
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording() { owner = {}; }
    ReadAhead& owner;
  };

  std::vector<Preview> previews_;
  size_t position_ = 0;
  bool recording_ = false;
  bool asked_ = false;
  bool known_ = false;
};

}  // namespace foveal::cuda
