#pragma once

#include <atomic>
#include <cstdint>

namespace foveal {

/// A barrier that can be abandoned, so that the other ranks do not wait forever for one that
/// failed.
class Rendezvous {
 public:
  explicit Rendezvous(int threads) : threads_(threads) {}

  /// Blocks until all threads have called it. Throws DeviceError once it is abandoned.
  void meet();

  /// Any thread may call it.
  void abandon();

 private:
  int threads_;
  std::atomic<int> arrived_ = 0;
  std::atomic<uint32_t> state_ = 0;  // Twice the meetings held, plus one if it is abandoned.
};

}  // namespace foveal
