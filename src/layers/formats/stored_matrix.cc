#include "layers/formats/stored_matrix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "layers/formats/stored_bytes.h"
#include "ops/derived_weights.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

constexpr std::string_view kWeightPart = "weight";

const std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) values[code] = from_e4m3(code);
  return values;
}();

}  // namespace

int64_t TensorSlice::size() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Weight TensorSlice::floats(int64_t rows, int64_t cols) const {
  FOVEAL_CHECK(rows * cols == size());
  if (tensor->dtype) return {StoredValues{tensor->file, offset, *tensor->dtype}, rows, cols};
  const StoredBytes bytes{tensor->file, offset, rows, cols};
  const auto read = [bytes](const WeightRegion& region, float* to) {
    std::vector<uint8_t> codes(region.rows * region.cols);
    bytes.read(region, codes.data());
    std::ranges::transform(codes, to, [](uint8_t code) { return kE4m3Values[code]; });
  };
  return Weight::computed(read, rows, cols);
}

StoredMatrix::StoredMatrix(TensorStore& tensors, std::string name, int64_t rows, int64_t cols,
                           DType model_type)
    : tensors_(tensors),
      name_(std::move(name)),
      rows_(rows),
      cols_(cols),
      model_type_(model_type) {}

std::string StoredMatrix::name_of_part(std::string_view part) const {
  if (!is_fused_expert()) return name_.substr(0, name_.size() - kWeightPart.size()).append(part);
  // Quantizers spell the scale of `gate_up_proj` as `gate_up_proj_scale`,
  // `gate_up_proj_weight_scale` or `gate_up_proj.weight_scale`.
  for (const char joint : {'_', '.'}) {
    std::string name = fmt::format("{}{}{}", name_, joint, part);
    if (tensors_.peek(name) != nullptr) return name;
  }
  if (!part.starts_with(kWeightPart)) return fmt::format("{}_{}", name_, part);
  return fmt::format("{}{}", name_, part.substr(kWeightPart.size()));
}

const StoredTensor* StoredMatrix::peek(std::string_view part) const {
  return tensors_.peek(name_of_part(part));
}

std::string_view StoredMatrix::type_of(std::string_view part) const {
  const StoredTensor* tensor = peek(part);
  return tensor == nullptr ? std::string_view() : tensor->type_name;
}

std::optional<TensorSlice> StoredMatrix::take(std::string_view part, std::string_view type) {
  const StoredTensor* tensor = tensors_.take_stored(name_of_part(part));
  if (tensor == nullptr) return std::nullopt;
  if (type.empty() ? !tensor->dtype : tensor->type_name != type) {
    tensors_.note_type(*tensor, type.empty() ? "BF16, F16 or F32" : type);
    return std::nullopt;
  }
  TensorSlice slice{tensor, tensor->offset, tensor->shape};
  if (!is_fused_expert() || slice.size() == 1) return slice;  // A lone value serves every expert.
  if (slice.shape.front() != expert_.count) {
    tensors_.note_shape(*tensor, fmt::format("one entry for each of {} experts", expert_.count));
    return std::nullopt;
  }
  slice.shape.erase(slice.shape.begin());
  slice.offset += expert_.index * slice.size() * tensor->element_bytes();
  return slice;
}

std::optional<TensorSlice> StoredMatrix::take(std::string_view part, std::string_view type,
                                              const Shape& shape) {
  std::optional<TensorSlice> slice = take(part, type);
  if (!slice || slice->shape == shape) return slice;
  note_shape(*slice, shape);
  return std::nullopt;
}

std::optional<Weight> StoredMatrix::take_row_scales(std::string_view part) {
  const std::optional<TensorSlice> slice = take(part, "");
  if (!slice) return std::nullopt;
  const int64_t count = slice->size();
  const Shape by_row = inputs_first() ? Shape{1, rows_} : Shape{rows_, 1};
  const bool by_half = is_fused_expert() && slice->shape == Shape{2};  // Gate and up.
  if (count == 1 || by_half || slice->shape == by_row || slice->shape == Shape{rows_}) {
    return repeated(slice->floats(count, 1), {.down = ceil_div(rows_, count)}, rows_, 1);
  }
  note_shape(*slice, fmt::format("one scale, or one for each of {} rows", rows_));
  return std::nullopt;
}

void StoredMatrix::take_redundant(std::string_view part) {
  if (peek(part) != nullptr) tensors_.take_stored(name_of_part(part));
}

void StoredMatrix::note_shape(const TensorSlice& slice, std::string_view expected) {
  tensors_.note_shape(*slice.tensor, expected);
}

void StoredMatrix::note_shape(const TensorSlice& slice, Shape expected) {
  if (is_fused_expert()) expected.insert(expected.begin(), expert_.count);
  tensors_.note_shape(*slice.tensor, fmt::format("{}", expected));
}

}  // namespace foveal
