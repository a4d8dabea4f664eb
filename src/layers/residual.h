#pragma once

#include <optional>
#include <span>

#include "layers/workspace.h"

namespace foveal {

class Collective;

/// One rank's part of a sum over ranks. Only the residual stream accepts it.
struct [[nodiscard]] Partial {
  Matrix values;
};

/// The float32 stream that layers read through a norm and add to. An addition waits for the next
/// norm, so that the two run as one kernel.
class Residual {
 public:
  /// Branches are summed over the ranks of `collective`, if there is one.
  Residual(Workspace& workspace, int rows, int channels, Collective* collective = nullptr);

  /// The stream itself, for writing embeddings and for additions that are the same on every rank.
  /// Do not read it: the last branch may not have been added yet.
  Matrix values() const { return stream_; }

  /// Returns the normalized stream. It is valid until the next call, and a branch may write its
  /// output over it. With `joined` above 1, each run of that many rows is normalized as one row.
  /// It may carry `Matrix::rounded`, for the GEMM that reads it next.
  Matrix normed(const Norm& norm, int joined = 1);

  /// All-reduces `branch` and adds it to the stream. With a `norm`, it is normalized first.
  void add(Partial branch, const Norm* norm = nullptr);

  /// Names the only rows that will be read, or nullopt for all. `rows` is host memory, and
  /// must stay valid until `drop_unwanted`.
  void want_only(std::optional<std::span<const int32_t>> rows) { wanted_ = rows; }

  /// Shrinks the stream to the rows that `want_only` named; otherwise it does nothing.
  void drop_unwanted(Workspace& workspace);

 private:
  Collective* collective_;
  Matrix stream_;
  Matrix normed_;
  Matrix pending_;
  const Norm* pending_norm_ = nullptr;
  std::optional<std::span<const int32_t>> wanted_;
};

}  // namespace foveal
