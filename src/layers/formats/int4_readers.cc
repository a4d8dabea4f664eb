// INT4 as compressed-tensors, AWQ and GPTQ store it: weight = (code - zero point) × scale, with one
// of each for a group of a row's inputs. They differ in how nibbles are packed.

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "layers/formats/nibbles.h"
#include "layers/formats/readers.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

/// The names and layouts of one scheme's tensors.
struct Int4Scheme {
  const char* codes;
  NibblePacking code_packing;
  const char* scales;
  bool scales_turned;  // [groups, rows]
  const char* zero_points;
  NibblePacking zero_point_packing;
  const char* group_indices;
  int zero_point_offset = 0;
  bool symmetric = false;  // Any stored zero points are all 8.
};

/// The size of `groups` groups that cover `cols` inputs, the last perhaps in part; 0 if no multiple
/// of 32 does. Layers may differ from the config.
int64_t group_size_of(int64_t cols, int64_t groups, const Quantization& config) {
  if (groups <= 0) return 0;
  if (groups == 1) return round_up<int64_t>(cols, kScaleBlock);
  std::vector<int64_t> sizes(config.int4_groups.begin(), config.int4_groups.end());
  sizes.push_back(cols % groups == 0 ? cols / groups
                                     : std::bit_ceil<uint64_t>(ceil_div(cols, groups)));
  const auto found = std::ranges::find_if(
      sizes, [&](int64_t size) { return size % 32 == 0 && ceil_div(cols, size) == groups; });
  return found == sizes.end() ? 0 : *found;
}

/// A type for scales that are stored as `stored`. Like any parameter, float32 ones are rounded to
/// the model's type.
WeightFormat::Scale scale_type_of(DType stored, DType model_type) {
  const DType type = stored == DType::kFloat32 ? model_type : stored;
  if (type == DType::kFloat32) return WeightFormat::Scale::kFloat32;
  return type == DType::kFloat16 ? WeightFormat::Scale::kFloat16 : WeightFormat::Scale::kBfloat16;
}

/// `scales`, whose first reading also runs `check`.
Weight checked_on_reading(const Weight& scales, std::function<void()> check) {
  struct Once {
    std::mutex mutex;
    bool passed = false;
  };
  const auto read = [scales, check = std::move(check), once = std::make_shared<Once>()](
                        const WeightRegion& region, float* to) {
    {
      const std::lock_guard lock(once->mutex);
      if (!once->passed) check();
      once->passed = true;
    }
    read_region(scales, region, to);
  };
  return Weight::computed(read, scales.rows(), scales.cols());
}

void require_consecutive_groups(const StoredTensor& tensor, uint64_t offset, int64_t cols,
                                int64_t group) {
  std::vector<int32_t> indices(cols);
  tensor.file->read_at(offset, indices.data(), indices.size() * sizeof(int32_t));
  for (int64_t col = 0; col < cols; ++col) {
    if (indices[col] == col / group) continue;
    throw LoadError(
        "{} puts input {} in group {}, and foveal reads only groups of consecutive inputs; serve a "
        "build of the model that was quantized without activation order (desc_act)",
        quote(tensor.name, 200), col, indices[col]);
  }
}

void require_symmetry(const std::string& name, const Weight& zero_points) {
  for (const float zero_point : zero_points.to_floats(DType::kFloat32)) {
    if (zero_point == 8) continue;
    throw LoadError(
        "{} holds a zero point of {}, but the config says that all are 8; correct `sym` or "
        "`checkpoint_format` in quantization_config with --hf-overrides",
        quote(name, 200), zero_point);
  }
}

void require_zeros(const std::string& name, const Weight& bias) {
  if (std::ranges::count(bias.to_floats(DType::kFloat32), 0) == bias.size()) return;
  throw LoadError(
      "{} is not zero, but config.json gives that layer no bias; check that both belong to one "
      "model",
      quote(name, 200));
}

std::optional<Weight> read_int4(StoredMatrix& matrix, const Int4Scheme& scheme) {
  const int64_t rows = matrix.rows();
  const int64_t cols = matrix.cols();
  const std::optional<TensorSlice> codes =
      matrix.take(scheme.codes, kWordTypeName, packed_shape(scheme.code_packing, rows, cols));
  const std::optional<TensorSlice> stored_scales = matrix.take(scheme.scales, "");
  matrix.take_redundant(scheme.zero_points);
  matrix.take_redundant(scheme.group_indices);
  if (!codes || !stored_scales) return std::nullopt;

  const int64_t groups = stored_scales->size() / rows;
  const int64_t group = group_size_of(cols, groups, matrix.quantization());
  const bool turned = scheme.scales_turned;
  if (group == 0 || stored_scales->shape != (turned ? Shape{groups, rows} : Shape{rows, groups})) {
    matrix.note_shape(
        *stored_scales,
        fmt::format("{} rows of scales for groups of a multiple of 32 among {} inputs", rows,
                    cols));
    return std::nullopt;
  }
  Weight scales = turned ? stored_scales->floats(groups, rows).transposed()
                         : stored_scales->floats(rows, groups);
  const DType stored_type = stored_scales->tensor->dtype.value_or(DType::kFloat32);
  const WeightFormat::Scale scale_type = scale_type_of(stored_type, matrix.model_type());
  if (stored_type == DType::kFloat32) scales = rounded_scales(scales, scale_type);

  Weight zero_points;
  if (matrix.peek(scheme.zero_points) != nullptr || matrix.quantization().needs_zero_points) {
    const std::optional<TensorSlice> stored = matrix.take(
        scheme.zero_points, kWordTypeName, packed_shape(scheme.zero_point_packing, rows, groups));
    if (!stored) return std::nullopt;
    zero_points =
        nibble_values(*stored, scheme.zero_point_packing, rows, groups, scheme.zero_point_offset);
    if (scheme.symmetric) {
      scales = checked_on_reading(
          scales, [name = stored->tensor->name, all = std::exchange(zero_points, {})] {
            require_symmetry(name, all);
          });
    }
  }
  if (matrix.peek(scheme.group_indices) != nullptr) {
    const std::optional<TensorSlice> indices =
        matrix.take(scheme.group_indices, kWordTypeName, {cols});
    if (!indices) return std::nullopt;
    scales = checked_on_reading(scales,
                                [tensor = *indices->tensor, offset = indices->offset, cols, group] {
                                  require_consecutive_groups(tensor, offset, cols, group);
                                });
  }

  // GPTQ's quantizers give every matrix a bias, of zeros where the layer has none.
  if (!matrix.has_bias() && matrix.peek("bias") != nullptr) {
    const std::optional<TensorSlice> bias = matrix.take("bias", "", {rows});
    if (!bias) return std::nullopt;
    scales = checked_on_reading(scales, [name = bias->tensor->name, all = bias->floats(1, rows)] {
      require_zeros(name, all);
    });
  }

  // Larger groups become several of a size that back ends take.
  const int64_t held_group = std::gcd<int64_t>(group, kScaleBlock);
  const auto held = [&](const Weight& factor) {
    if (factor.empty()) return factor;
    return repeated(factor, {.across = group / held_group}, rows, ceil_div(cols, held_group));
  };
  return Weight::quantized(
      WeightFormat::int4(static_cast<int>(held_group), scale_type, !zero_points.empty()),
      nibble_codes(*codes, scheme.code_packing, rows, cols), {held(scales), held(zero_points)});
}

}  // namespace

std::optional<Weight> read_compressed_int4(StoredMatrix& matrix) {
  matrix.take_redundant("weight_shape");
  return read_int4(matrix, {.codes = "weight_packed",
                            .code_packing = NibblePacking::kAlongRows,
                            .scales = "weight_scale",
                            .scales_turned = false,
                            .zero_points = "weight_zero_point",
                            .zero_point_packing = NibblePacking::kDownColumns,
                            .group_indices = "weight_g_idx"});
}

std::optional<Weight> read_awq(StoredMatrix& matrix) {
  return read_int4(matrix, {.codes = "qweight",
                            .code_packing = NibblePacking::kAwq,
                            .scales = "scales",
                            .scales_turned = true,
                            .zero_points = "qzeros",
                            .zero_point_packing = NibblePacking::kAwq,
                            .group_indices = "g_idx"});
}

std::optional<Weight> read_gptq(StoredMatrix& matrix) {
  return read_int4(matrix, {.codes = "qweight",
                            .code_packing = NibblePacking::kAlongRowsTurned,
                            .scales = "scales",
                            .scales_turned = true,
                            .zero_points = "qzeros",
                            .zero_point_packing = NibblePacking::kDownColumnsTurned,
                            .group_indices = "g_idx",
                            .zero_point_offset = matrix.quantization().gptq_zero_offset,
                            .symmetric = matrix.quantization().gptq_symmetric});
}

}  // namespace foveal
