#include "ops/weight.h"

#include <algorithm>
#include <array>
#include <cmath>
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
constexpr int64_t kComputedBand = int64_t{1} << 18;  // Elements computed at a time.
constexpr int64_t kFileBlockBytes = int64_t{256} * 1024;
constexpr int64_t kCheapGapBytes = 4096;  // Reading this much costs about as much as a system call.

// The tile of a transposed weight that is read and transposed at a time.
constexpr int64_t kTurnedRows = 2048;
constexpr int64_t kTurnedCols = 64;

/// The type of a weight's values, or nullopt for quantized ones.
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

WeightRegion region_of(const Runs& runs) {
  return {runs.first / runs.stride, runs.count, runs.first % runs.stride, runs.length};
}

void read_runs(const ComputedValues& values, const Runs& runs, Encoding encoding, std::byte* to) {
  WeightRegion band = region_of(runs);
  const int64_t band_rows = std::max<int64_t>(1, kComputedBand / runs.length);
  std::vector<float> computed(std::min(band_rows, runs.count) * runs.length);
  for (int64_t done = 0; done < runs.count; done += band_rows, band.row += band_rows) {
    band.rows = std::min(band_rows, runs.count - done);
    (*values)(band, computed.data());
    encode_floats(computed.data(), band.rows * band.cols, encoding,
                  to + done * runs.length * bytes_of(encoding));
  }
}

void read_runs(const ComputedCodes& codes, const Runs& runs, Encoding encoding, std::byte* to) {
  FOVEAL_CHECK(!encoding);
  (*codes)(region_of(runs), reinterpret_cast<uint8_t*>(to));
}

void read_part(const Weight::Part& part, int64_t cols, Encoding encoding, std::byte* to) {
  if (part.rows == 0 || cols == 0) return;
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

using Element = WeightFormat::Element;

constexpr std::array<float, 8> kE2m1Sizes{0, 0.5f, 1, 1.5f, 2, 3, 4, 6};

float value_of_code(Element element, const uint8_t* row, int64_t col) {
  if (element == Element::kE4m3) return from_e4m3(row[col]);
  const int code = row[col / 2] >> (col % 2 * 4) & 15;
  if (element == Element::kInt4) return static_cast<float>(code);
  return code < 8 ? kE2m1Sizes[code] : -kE2m1Sizes[code - 8];
}

int nearest_nibble(Element element, float value) {
  if (element == Element::kInt4) return static_cast<int>(std::rint(std::clamp(value, 0.f, 15.f)));
  int code = std::signbit(value) ? 8 : 0;
  for (size_t i = 1; i < kE2m1Sizes.size(); ++i) {
    code += 2 * std::abs(value) > kE2m1Sizes[i - 1] + kE2m1Sizes[i] ? 1 : 0;
  }
  return code;
}

/// Rounds the numbers of `part` to 4 bits.
void read_rounded_nibbles(Element element, Weight::Part part, int64_t cols, uint8_t* to) {
  const int64_t rows = std::exchange(part.rows, 1);
  std::vector<float> values(cols + 1);
  for (int64_t row = 0; row < rows; ++row, part.first += part.stride) {
    read_part(part, cols, DType::kFloat32, reinterpret_cast<std::byte*>(values.data()));
    for (int64_t col = 0; col < cols; col += 2) {
      *to++ = nearest_nibble(element, values[col]) | nearest_nibble(element, values[col + 1]) << 4;
    }
  }
}

void read_dequantized(const Weight& weight, DType dtype, std::byte* to) {
  const WeightFormat& format = weight.format();
  const int64_t cols = weight.cols();
  const int64_t row_bytes = format.row_bytes(cols);
  const std::vector<float> scales = weight.scales().to_floats(DType::kFloat32);
  const std::vector<float> zero_points = weight.zero_points().to_floats(DType::kFloat32);
  const std::vector<float> row_scales = weight.row_scales().to_floats(DType::kFloat32);
  const float usual_zero_point = format.element == Element::kInt4 ? 8 : 0;
  std::vector<uint8_t> codes(kScaleBlock * row_bytes);
  std::vector<float> values(cols);
  for (int64_t row = 0; row < weight.rows(); ++row) {
    if (row % kScaleBlock == 0) {
      weight.read_codes(row, std::min<int64_t>(kScaleBlock, weight.rows() - row), codes.data());
    }
    const uint8_t* row_codes = codes.data() + row % kScaleBlock * row_bytes;
    const int64_t first_group = row / format.group_rows * weight.scales().cols();
    for (int64_t col = 0; col < cols; ++col) {
      float value = value_of_code(format.element, row_codes, col);
      if (!scales.empty()) {
        const int64_t group = first_group + col / format.group_cols;
        value -= format.zero_points ? zero_points[group] : usual_zero_point;
        value *= scales[group];
      }
      values[col] = format.row_scales ? value * row_scales[row] : value;
    }
    convert(values.data(), DType::kFloat32, to + row * cols * size_of(dtype), dtype, cols);
  }
}

/// The groups of `size` elements that make up a range, which must begin at the edge of one.
std::pair<int64_t, int64_t> groups_of_range(int64_t first, int64_t count, int64_t size) {
  FOVEAL_CHECK(first % size == 0);
  return {first / size, (count + size - 1) / size};
}

}  // namespace

Weight::Weight(Values values, int64_t rows, int64_t cols)
    : parts_{{.values = std::move(values), .rows = rows, .stride = cols}},
      rows_(rows),
      cols_(cols) {}

Weight::Weight(std::vector<float> values, int64_t rows, int64_t cols)
    : Weight(std::make_shared<const std::vector<float>>(std::move(values)), rows, cols) {}

Weight Weight::computed(ComputedValues::element_type& values, int64_t rows, int64_t cols) {
  return {std::make_shared<ComputedValues::element_type>(values), rows, cols};
}

Weight Weight::computed_codes(ComputedCodes::element_type& codes, int64_t rows, int64_t cols) {
  return {std::make_shared<ComputedCodes::element_type>(codes), rows, cols};
}

Weight Weight::stacked(std::span<const Weight> weights) {
  Weight stack;
  for (const Weight& weight : weights) {
    FOVEAL_CHECK(weight.cols_ == weights.front().cols_);
    FOVEAL_CHECK(weight.format_ == weights.front().format_);
    FOVEAL_CHECK(stack.rows_ % weight.format_.group_rows == 0);
    stack.parts_.insert(stack.parts_.end(), weight.parts_.begin(), weight.parts_.end());
    stack.rows_ += weight.rows_;
    stack.cols_ = weight.cols_;
  }
  if (weights.empty() || !weights.front().format_.quantized()) return stack;
  const auto all = [&](Weight Factors::* factor) {
    std::vector<Weight> each;
    for (const Weight& weight : weights) each.push_back(*weight.factors_.*factor);
    return stacked(each);
  };
  return quantized(weights.front().format_, std::move(stack),
                   {all(&Factors::scales), all(&Factors::zero_points), all(&Factors::row_scales)});
}

Weight Weight::quantized(const WeightFormat& format, Weight codes, Factors factors) {
  FOVEAL_CHECK(format.quantized() && !codes.format_.quantized());
  const auto covers = [&](const Weight& factor, bool present, int64_t rows, int64_t cols) {
    if (!present) return factor.empty();
    return factor.rows_ == groups_of_range(0, codes.rows_, rows).second &&
           factor.cols_ == groups_of_range(0, codes.cols_, cols).second;
  };
  const auto& [scales, zero_points, row_scales] = factors;
  FOVEAL_CHECK(covers(scales, format.group_cols > 0, format.group_rows, format.group_cols));
  FOVEAL_CHECK(covers(zero_points, format.zero_points, format.group_rows, format.group_cols));
  FOVEAL_CHECK(covers(row_scales, format.row_scales, 1, codes.cols_));
  codes.format_ = format;
  codes.factors_ = std::make_shared<const Factors>(std::move(factors));
  return codes;
}

Weight Weight::block_fp8(Weight codes, Weight scales) {
  return quantized(WeightFormat::block_fp8(), std::move(codes), {.scales = std::move(scales)});
}

Weight Weight::with_fp8_activations() const {
  Weight weight = *this;
  weight.format_.fp8_activations = is_fp8();
  return weight;
}

Weight Weight::codes() const {
  Weight bare = *this;
  bare.format_ = {};
  bare.factors_ = nullptr;
  return bare;
}

const Weight& Weight::scales() const { return factors_->scales; }
const Weight& Weight::zero_points() const { return factors_->zero_points; }
const Weight& Weight::row_scales() const { return factors_->row_scales; }

uint64_t Weight::bytes(DType model_type) const {
  if (!format_.quantized()) return size() * size_of(model_type);
  constexpr std::array kScaleBytes{0, 4, 2, 2, 1};
  return rows_ * format_.row_bytes(cols_) +
         scales().size() * kScaleBytes[static_cast<int>(format_.scale)] + zero_points().size() +
         row_scales().size() * sizeof(float);
}

Weight Weight::row_range(int64_t first, int64_t count) const {
  Weight range;
  range.parts_ = parts_of_rows(*this, first, count);
  range.rows_ = count;
  range.cols_ = cols_;
  if (!format_.quantized()) return range;
  const auto cut = [&](const Weight& factor, int64_t group_rows) {
    const auto [first_group, groups] = groups_of_range(first, count, group_rows);
    return factor.empty() ? factor : factor.row_range(first_group, groups);
  };
  range.format_ = format_;
  range.factors_ =
      std::make_shared<const Factors>(cut(scales(), format_.group_rows),
                                      cut(zero_points(), format_.group_rows), cut(row_scales(), 1));
  return range;
}

Weight Weight::col_range(int64_t first, int64_t count) const {
  FOVEAL_CHECK(first >= 0 && count >= 0 && first + count <= cols_);
  Weight range = *this;
  range.cols_ = count;
  for (Part& part : range.parts_) part.first += first * part.col_stride;
  if (format_.group_cols == 0) return range;
  const auto cut = [&](const Weight& factor) {
    const auto [first_group, groups] = groups_of_range(first, count, format_.group_cols);
    return factor.empty() ? factor : factor.col_range(first_group, groups);
  };
  range.factors_ = std::make_shared<const Factors>(cut(scales()), cut(zero_points()), row_scales());
  return range;
}

Weight Weight::transposed() const {
  FOVEAL_CHECK(parts_.size() == 1);
  FOVEAL_CHECK(!std::holds_alternative<ComputedValues>(parts_.front().values) &&
               !std::holds_alternative<ComputedCodes>(parts_.front().values));
  Weight turned = *this;
  std::swap(turned.rows_, turned.cols_);
  Part& part = turned.parts_.front();
  part.rows = turned.rows_;
  std::swap(part.stride, part.col_stride);
  if (!format_.quantized()) return turned;
  FOVEAL_CHECK(format_.group_rows == format_.group_cols && !format_.row_scales);
  turned.factors_ = std::make_shared<const Factors>(Factors{.scales = scales().transposed()});
  return turned;
}

void Weight::read(DType dtype, void* to) const {
  if (format_.quantized()) return read_dequantized(*this, dtype, static_cast<std::byte*>(to));
  read_parts(parts_, cols_, dtype, to);
}

void Weight::read_codes(int64_t first, int64_t count, uint8_t* to) const {
  FOVEAL_CHECK(format_.quantized());
  const std::vector<Part> parts = parts_of_rows(*this, first, count);
  if (!format_.four_bits()) return read_parts(parts, cols_, std::nullopt, to);
  for (const Part& part : parts) {
    if (std::holds_alternative<ComputedCodes>(part.values)) {
      read_part(part, cols_, std::nullopt, reinterpret_cast<std::byte*>(to));
    } else {
      read_rounded_nibbles(format_.element, part, cols_, to);
    }
    to += part.rows * format_.row_bytes(cols_);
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
