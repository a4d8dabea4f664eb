#include "layers/workspace.h"

#include <algorithm>

#include "base/error.h"

namespace foveal {
namespace {

constexpr size_t kAlignment = 256;

}  // namespace

Workspace::Workspace(Backend& backend, size_t bytes)
    : backend_(backend), memory_(backend.allocate(bytes)), capacity_(bytes) {}

size_t Workspace::bytes_for(std::initializer_list<size_t> pieces) {
  size_t total = 0;
  for (const size_t bytes : pieces) total += round_up(bytes, kAlignment);
  return total;
}

std::byte* Workspace::take(size_t bytes) {
  const size_t start = used_;
  const size_t end = start + round_up(bytes, kAlignment);
  FOVEAL_CHECK(end <= capacity_);
  used_ = end;
  peak_ = std::max(peak_, end);
  return memory_.get() + start;
}

Matrix Workspace::matrix(int rows, int cols, DType dtype) {
  return {take(size_of(dtype) * rows * cols), dtype, rows, cols, cols};
}

Matrix Workspace::activations(int rows, int cols) {
  return matrix(rows, cols, backend_.traits().activation_type);
}

}  // namespace foveal
