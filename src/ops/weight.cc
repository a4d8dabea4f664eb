#include "ops/weight.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/file.h"

namespace foveal {
namespace {

constexpr int64_t kChunk = 16384;  // Elements converted at a time; they stay in the cache.

void read_run(const StoredValues& values, int64_t first, int64_t count, DType dtype,
              std::byte* to) {
  const size_t element = size_of(values.dtype);
  const uint64_t offset = values.offset + first * element;
  if (values.dtype == dtype) return values.file->read_at(offset, to, count * element);
  std::vector<std::byte> stored(std::min(count, kChunk) * element);
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t chunk = std::min(kChunk, count - done);
    values.file->read_at(offset + done * element, stored.data(), chunk * element);
    convert(stored.data(), values.dtype, to + done * size_of(dtype), dtype, chunk);
  }
}

void read_run(const RandomValues& values, int64_t first, int64_t count, DType dtype,
              std::byte* to) {
  std::vector<float> drawn(std::min(count, kChunk));
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t chunk = std::min(kChunk, count - done);
    for (int64_t i = 0; i < chunk; ++i) drawn[i] = values.at(first + done + i);
    convert(drawn.data(), DType::kFloat32, to + done * size_of(dtype), dtype, chunk);
  }
}

void read_run(const HeldValues& values, int64_t first, int64_t count, DType dtype, std::byte* to) {
  FOVEAL_CHECK(std::cmp_less_equal(first + count, values->size()));
  convert(values->data() + first, DType::kFloat32, to, dtype, count);
}

}  // namespace

Weight::Weight(Values values, int64_t rows, int64_t cols)
    : parts_{{.values = std::move(values), .rows = rows, .stride = cols}},
      rows_(rows),
      cols_(cols) {}

Weight::Weight(std::vector<float> values, int64_t rows, int64_t cols)
    : Weight(std::make_shared<const std::vector<float>>(std::move(values)), rows, cols) {}

Weight Weight::stacked(std::span<const Weight> weights) {
  Weight stack;
  for (const Weight& weight : weights) {
    FOVEAL_CHECK(weight.cols_ == weights.front().cols_);
    stack.parts_.insert(stack.parts_.end(), weight.parts_.begin(), weight.parts_.end());
    stack.rows_ += weight.rows_;
    stack.cols_ = weight.cols_;
  }
  return stack;
}

uint64_t Weight::bytes(DType model_type) const {
  return is_fp8() ? size() + scales_->size() * sizeof(float) : size() * size_of(model_type);
}

Weight Weight::row_range(int64_t first, int64_t count) const {
  FOVEAL_CHECK(first >= 0 && count >= 0 && first + count <= rows_);
  Weight range;
  range.rows_ = count;
  range.cols_ = cols_;
  int64_t top = 0;
  for (const Part& part : parts_) {
    const int64_t begin = std::max(first, top);
    const int64_t end = std::min(first + count, top + part.rows);
    if (begin < end) {
      range.parts_.push_back(
          {part.values, end - begin, part.first + (begin - top) * part.stride, part.stride});
    }
    top += part.rows;
  }
  return range;
}

Weight Weight::col_range(int64_t first, int64_t count) const {
  FOVEAL_CHECK(first >= 0 && count >= 0 && first + count <= cols_);
  Weight range = *this;
  range.cols_ = count;
  for (Part& part : range.parts_) part.first += first;
  return range;
}

void Weight::read(DType dtype, void* to) const {
  auto* next = static_cast<std::byte*>(to);
  for (const Part& part : parts_) {
    const int64_t rows_per_run = part.stride == cols_ ? part.rows : 1;
    for (int64_t row = 0; row < part.rows; row += rows_per_run) {
      const int64_t count = rows_per_run * cols_;
      const int64_t first = part.first + row * part.stride;
      std::visit([&](const auto& values) { read_run(values, first, count, dtype, next); },
                 part.values);
      next += count * size_of(dtype);
    }
  }
}

std::vector<float> Weight::to_floats(DType dtype) const {
  std::vector<std::byte> rounded(size() * size_of(dtype));
  read(dtype, rounded.data());
  std::vector<float> floats(size());
  convert(rounded.data(), dtype, floats.data(), DType::kFloat32, floats.size());
  return floats;
}

}  // namespace foveal
