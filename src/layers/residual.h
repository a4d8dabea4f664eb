#pragma once

#include <array>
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

  /// Returns the stream in the activation type, as `normed` does. The last branch had a norm.
  Matrix plain();

  /// As `normed`, and also writes the stream to two more matrices through their own norms. The last
  /// branch had a norm.
  Matrix normed(const Norm& norm, const NormedRows& second, const NormedRows& third);

  /// Returns the float32 stream, with everything added. The last branch had a norm.
  Matrix settled();

  /// All-reduces `branch` and adds it to the stream. With a `norm`, it is normalized first, and the
  /// stream is afterwards multiplied by `scale`.
  void add(Partial branch, const Norm* norm = nullptr, float scale = 1);

  /// The same for a branch that every rank has computed whole.
  void add_whole(Matrix branch, const Norm* norm, float scale);

  /// A branch with the norm that it goes through before it meets another.
  struct Parallel {
    Partial branch;
    const Norm& norm;
  };

  /// As `add`, for the sum of two branches. Their memory must stay valid until the stream is read.
  void add(Parallel first, Parallel second, const Norm& norm, float scale);

  /// A matrix like that of `normed`, which stays valid as long as the stream.
  Matrix spare(Workspace& workspace);

  /// Names the only rows that will be read, or nullopt for all. `rows` is host memory, and
  /// must stay valid until `drop_unwanted`.
  void want_only(std::optional<std::span<const int32_t>> rows) { wanted_ = rows; }

  /// Shrinks the stream to the rows that `want_only` named; otherwise it does nothing.
  void drop_unwanted(Workspace& workspace);

 private:
  Matrix join(const std::array<NormedRows, 3>& reads);

  Collective* collective_;
  Matrix stream_;
  Matrix normed_;
  Matrix spare_;
  Junction pending_;  // Only its branches and its scale.
  const Norm* pending_norm_ = nullptr;
  std::optional<std::span<const int32_t>> wanted_;
};

}  // namespace foveal
