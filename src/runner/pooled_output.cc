#include "runner/pooled_output.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace foveal {

PooledOutput::PooledOutput(Backend& backend, int rows, int width)
    : backend_(&backend),
      capacity_(rows),
      width_(width),
      values_(backend.allocate_host(sizeof(float) * capacity_ * width_)) {}

void PooledOutput::add(std::span<const LogitRow> rows, Matrix values) {
  if (rows.empty()) return;
  FOVEAL_CHECK(sequences_.size() + rows.size() <= capacity_ &&
               static_cast<size_t>(values.cols) == width_);
  const size_t row_bytes = sizeof(float) * width_;
  backend_->download(values_.get() + sequences_.size() * row_bytes, values.data,
                     rows.size() * row_bytes);
  for (const LogitRow& row : rows) sequences_.push_back(row.sequence);
}

void PooledOutput::move_into(StepResult& result) {
  const auto* row = reinterpret_cast<const float*>(values_.get());
  for (const int index : sequences_) {
    SequenceResult& sequence = result.sequences[index];
    sequence.pooled.assign(row, row + width_);
    sequence.finite =
        std::ranges::all_of(sequence.pooled, [](float x) { return std::isfinite(x); });
    row += width_;
  }
  sequences_.clear();
}

}  // namespace foveal
