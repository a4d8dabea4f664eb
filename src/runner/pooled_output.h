#pragma once

#include <span>
#include <vector>

#include "ops/backend.h"
#include "runner/sampling.h"

namespace foveal {

/// Brings the rows of a pooling head back from the device, as StepOutput does tokens. Each step in
/// flight has its own.
class PooledOutput {
 public:
  /// Reserves host memory for `rows` rows of `width` values.
  PooledOutput(Backend& backend, int rows, int width);

  /// Enqueues the download of `values`, whose row i belongs to `rows[i]`.
  void add(std::span<const LogitRow> rows, Matrix values);

  /// Hands the rows to their sequences. Call it once the step is done.
  void move_into(StepResult& result);

 private:
  Backend* backend_;
  size_t capacity_;
  size_t width_;
  Buffer values_;
  std::vector<int> sequences_;  // One for each row in use.
};

}  // namespace foveal
