#include "ops/weight.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "ops/fp8.h"
#include "ops/transpose.h"

namespace foveal {
namespace {

constexpr int64_t kChunk = 16384;  // Elements converted at a time; they stay in the cache.
constexpr int64_t kFileBlockBytes = int64_t{256} * 1024;
constexpr int64_t kCheapGapBytes = 4096;  // Reading this much costs about as much as a system call.

// The tile of a transposed weight that is read and transposed at a time.
constexpr int64_t kTurnedRows = 2048;
constexpr int64_t kTurnedCols = 64;

/// The type of a weight's values, or nullopt for quantized E4M3 bytes.
using Encoding = std::optional<DType>;

int64_t bytes_of(Encoding encoding) {
  return encoding ? static_cast<int64_t>(size_of(*encoding)) : 1;
}

/// `count` runs of `length` consecutive values, which start `stride` apart.
struct Runs {
  int64_t first = 0;
  int64_t stride = 0;
  int64_t count = 0;
  int64_t length = 0;

  /// Calls `visit(first, length, values before it)` on pieces of at most `limit` values.
  template <class Visit>
  void for_each_piece(int64_t limit, const Visit& visit) const {
    const int64_t joined = stride == length ? count : 1;
    for (int64_t run = 0; run < count; run += joined) {
      for (int64_t done = 0; done < joined * length; done += limit) {
        visit(first + run * stride + done, std::min(limit, joined * length - done),
              run * length + done);
      }
    }
  }
};

void encode_floats(const float* from, int64_t count, Encoding encoding, std::byte* to) {
  if (encoding) return convert(from, DType::kFloat32, to, *encoding, count);
  for (int64_t i = 0; i < count; ++i) to[i] = std::byte{to_e4m3(from[i])};
}

void read_runs(const StoredValues& values, const Runs& runs, Encoding encoding, std::byte* to) {
  const Encoding stored = encoding ? Encoding(values.dtype) : std::nullopt;
  const int64_t element = bytes_of(stored);
  const auto read = [&](int64_t first, int64_t count, std::byte* into) {
    values.file->read_at(values.offset + first * element, into, count * element);
  };
  std::vector<std::byte> block;
  const auto deliver = [&](int64_t from, int64_t count, int64_t at) {
    if (!encoding) return void(std::memcpy(to + at, &block[from], count));
    convert(&block[from * element], values.dtype, to + at * bytes_of(encoding), *encoding, count);
  };

  const int64_t gap = (runs.stride - runs.length) * element;
  if (gap > 0 && gap <= kCheapGapBytes && runs.stride * element <= kFileBlockBytes) {
    const int64_t step = kFileBlockBytes / (runs.stride * element);
    block.resize(std::min(step, runs.count) * runs.stride * element);
    for (int64_t run = 0; run < runs.count; run += step) {
      const int64_t count = std::min(step, runs.count - run);
      read(runs.first + run * runs.stride, (count - 1) * runs.stride + runs.length, block.data());
      for (int64_t i = 0; i < count; ++i) {
        deliver(i * runs.stride, runs.length, (run + i) * runs.length);
      }
    }
  } else if (stored == encoding) {
    runs.for_each_piece(runs.count * runs.length, [&](int64_t first, int64_t count, int64_t at) {
      read(first, count, to + at * element);
    });
  } else {
    block.resize(std::min(runs.count * runs.length, kChunk) * element);
    runs.for_each_piece(kChunk, [&](int64_t first, int64_t count, int64_t at) {
      read(first, count, block.data());
      deliver(0, count, at);
    });
  }
}

void read_runs(const RandomValues& values, const Runs& runs, Encoding encoding, std::byte* to) {
  std::vector<float> drawn(std::min(runs.count * runs.length, kChunk));
  runs.for_each_piece(kChunk, [&](int64_t first, int64_t count, int64_t at) {
    for (int64_t i = 0; i < count; ++i) drawn[i] = values.at(first + i);
    encode_floats(drawn.data(), count, encoding, to + at * bytes_of(encoding));
  });
}

void read_runs(const HeldValues& values, const Runs& runs, Encoding encoding, std::byte* to) {
  runs.for_each_piece(kChunk, [&](int64_t first, int64_t count, int64_t at) {
    FOVEAL_CHECK(std::cmp_less_equal(first + count, values->size()));
    encode_floats(values->data() + first, count, encoding, to + at * bytes_of(encoding));
  });
}

void read_part(const Weight::Part& part, int64_t cols, Encoding encoding, std::byte* to) {
  const auto read = [&](const Runs& runs, std::byte* into) {
    std::visit([&](const auto& values) { read_runs(values, runs, encoding, into); }, part.values);
  };
  if (part.col_stride == 1) return read({part.first, part.stride, part.rows, cols}, to);

  FOVEAL_CHECK(part.stride == 1);
  const int64_t element = bytes_of(encoding);
  std::vector<std::byte> tile(std::min(part.rows, kTurnedRows) * kTurnedCols * element);
  for (int64_t col = 0; col < cols; col += kTurnedCols) {
    for (int64_t row = 0; row < part.rows; row += kTurnedRows) {
      const Runs runs{.first = part.first + row + col * part.col_stride,
                      .stride = part.col_stride,
                      .count = std::min(kTurnedCols, cols - col),
                      .length = std::min(kTurnedRows, part.rows - row)};
      read(runs, tile.data());
      transpose({.from = tile.data(),
                 .from_stride = runs.length,
                 .to = to + (row * cols + col) * element,
                 .to_stride = cols,
                 .rows = runs.count,
                 .cols = runs.length,
                 .element_bytes = element});
    }
  }
}

void read_parts(std::span<const Weight::Part> parts, int64_t cols, Encoding encoding, void* to) {
  auto* next = static_cast<std::byte*>(to);
  for (const Weight::Part& part : parts) {
    read_part(part, cols, encoding, next);
    next += part.rows * cols * bytes_of(encoding);
  }
}

std::vector<Weight::Part> parts_of_rows(const Weight& weight, int64_t first, int64_t count) {
  FOVEAL_CHECK(first >= 0 && count >= 0 && first + count <= weight.rows());
  std::vector<Weight::Part> parts;
  int64_t top = 0;
  for (const Weight::Part& part : weight.parts()) {
    const int64_t begin = std::max(first, top);
    const int64_t end = std::min(first + count, top + part.rows);
    if (begin < end) {
      parts.push_back({part.values, end - begin, part.first + (begin - top) * part.stride,
                       part.stride, part.col_stride});
    }
    top += part.rows;
  }
  return parts;
}

void read_dequantized(const Weight& weight, DType dtype, std::byte* to) {
  const int64_t cols = weight.cols();
  const std::vector<float> scales = weight.scales().to_floats(DType::kFloat32);
  std::vector<uint8_t> codes(kScaleBlock * cols);
  std::vector<float> values(cols);
  for (int64_t row = 0; row < weight.rows(); ++row) {
    if (row % kScaleBlock == 0) weight.read_codes(row, kScaleBlock, codes.data());
    const uint8_t* row_codes = codes.data() + row % kScaleBlock * cols;
    const float* row_scales = scales.data() + row / kScaleBlock * (cols / kScaleBlock);
    for (int64_t col = 0; col < cols; ++col) {
      values[col] = from_e4m3(row_codes[col]) * row_scales[col / kScaleBlock];
    }
    convert(values.data(), DType::kFloat32, to + row * cols * size_of(dtype), dtype, cols);
  }
}

int64_t scale_blocks(int64_t elements) {
  FOVEAL_CHECK(elements % kScaleBlock == 0);
  return elements / kScaleBlock;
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
  std::vector<Weight> scales;
  for (const Weight& weight : weights) {
    FOVEAL_CHECK(weight.cols_ == weights.front().cols_);
    FOVEAL_CHECK(weight.is_fp8() == weights.front().is_fp8());
    stack.parts_.insert(stack.parts_.end(), weight.parts_.begin(), weight.parts_.end());
    stack.rows_ += weight.rows_;
    stack.cols_ = weight.cols_;
    if (weight.is_fp8()) scales.push_back(weight.scales());
  }
  if (!scales.empty()) stack.scales_ = std::make_shared<const Weight>(stacked(scales));
  return stack;
}

Weight Weight::block_fp8(Weight codes, Weight scales) {
  FOVEAL_CHECK(!codes.is_fp8() && !scales.is_fp8());
  FOVEAL_CHECK(scales.rows_ == scale_blocks(codes.rows_));
  FOVEAL_CHECK(scales.cols_ == scale_blocks(codes.cols_));
  codes.scales_ = std::make_shared<const Weight>(std::move(scales));
  return codes;
}

uint64_t Weight::bytes(DType model_type) const {
  return is_fp8() ? size() + scales_->size() * sizeof(float) : size() * size_of(model_type);
}

Weight Weight::row_range(int64_t first, int64_t count) const {
  Weight range;
  range.parts_ = parts_of_rows(*this, first, count);
  range.rows_ = count;
  range.cols_ = cols_;
  if (is_fp8()) {
    range.scales_ = std::make_shared<const Weight>(
        scales_->row_range(scale_blocks(first), scale_blocks(count)));
  }
  return range;
}

Weight Weight::col_range(int64_t first, int64_t count) const {
  FOVEAL_CHECK(first >= 0 && count >= 0 && first + count <= cols_);
  Weight range = *this;
  range.cols_ = count;
  for (Part& part : range.parts_) part.first += first * part.col_stride;
  if (is_fp8()) {
    range.scales_ = std::make_shared<const Weight>(
        scales_->col_range(scale_blocks(first), scale_blocks(count)));
  }
  return range;
}

Weight Weight::transposed() const {
  FOVEAL_CHECK(parts_.size() == 1);
  Weight turned = *this;
  std::swap(turned.rows_, turned.cols_);
  Part& part = turned.parts_.front();
  part.rows = turned.rows_;
  std::swap(part.stride, part.col_stride);
  if (is_fp8()) turned.scales_ = std::make_shared<const Weight>(scales_->transposed());
  return turned;
}

void Weight::read(DType dtype, void* to) const {
  if (is_fp8()) return read_dequantized(*this, dtype, static_cast<std::byte*>(to));
  read_parts(parts_, cols_, dtype, to);
}

void Weight::read_codes(int64_t first, int64_t count, uint8_t* to) const {
  FOVEAL_CHECK(is_fp8());
  read_parts(parts_of_rows(*this, first, count), cols_, std::nullopt, to);
}

std::vector<float> Weight::to_floats(DType dtype) const {
  std::vector<std::byte> rounded(size() * size_of(dtype));
  read(dtype, rounded.data());
  std::vector<float> floats(size());
  convert(rounded.data(), dtype, floats.data(), DType::kFloat32, floats.size());
  return floats;
}

}  // namespace foveal
