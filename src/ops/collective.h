#pragma once

#include <cstddef>

#include "ops/backend.h"

namespace foveal {

/// The size of a matrix whose rows are contiguous.
inline size_t bytes_of(Matrix matrix) { return size_of(matrix.dtype) * matrix.rows * matrix.cols; }

/// One rank's handle for the collectives among the ranks of a model. Every rank makes the same
/// calls with the same sizes in the same order, each from its own thread. A call joins the queue of
/// that rank's back end, and may block until the other ranks have made theirs. All pointers are to
/// device memory.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Call it once, before the first collective.
  virtual void connect() = 0;

  /// Whether a graph may record collectives.
  virtual bool can_be_captured() const = 0;

  /// Replaces `values`, whose rows are contiguous, with their sum over the ranks. Every rank gets
  /// the same bits, so all choose the same experts.
  virtual void all_reduce(Matrix values) = 0;

  /// `all` has `bytes` for each rank. On rank 0 it receives every rank's `mine`, in order.
  virtual void gather(const void* mine, void* all, size_t bytes) = 0;

  /// Every rank's `to` receives the `from` of `root`, on which they may be the same memory.
  virtual void broadcast(const void* from, void* to, size_t bytes, int root) = 0;

  /// Launches a graph that recorded collectives.
  virtual void launch(Graph& graph) = 0;

  /// Says that this rank makes no further call, so the others' calls throw instead of waiting. Any
  /// thread may call it.
  virtual void abandon() = 0;
};

}  // namespace foveal
