#pragma once

#include <cstdint>
#include <string>

namespace foveal {

/// The side of the square of a block-FP8 weight that shares one scale. As many channels of a token
/// share one when activations are rounded to FP8.
inline constexpr int kScaleBlock = 128;

/// How a weight is held in memory. With q its quantized value, element (r, c) is
///
///     (q - zero point of its group) × scale of its group × scale of row r
///
/// where an absent scale is 1. A group is `group_rows` by `group_cols` elements; the last ones may
/// be cut short by the weight's edges.
struct WeightFormat {
  enum class Element : uint8_t {
    kModelType,  // Not quantized.
    kE4m3,       // See ops/fp8.h.
    kInt4,       // 0 to 15. Without `zero_points`, the zero point is 8.
    kE2m1,       // Bit 3 is the sign; the rest index 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  };

  /// A type that holds every group's scale exactly.
  enum class Scale : uint8_t { kNone, kFloat32, kFloat16, kBfloat16, kE4m3 };

  Element element = Element::kModelType;
  Scale scale = Scale::kNone;
  int group_rows = 1;
  int group_cols = 0;        // 0 if `scale` is kNone.
  bool zero_points = false;  // Whole numbers from 0 to 16.
  bool row_scales = false;   // In float32.
  /// Only with kE4m3: a GEMM first rounds its input as `round_activations` in ops/fp8.h does.
  bool fp8_activations = false;

  // Back ends take these formats and no others.

  static constexpr WeightFormat block_fp8() {
    return {Element::kE4m3, Scale::kFloat32, kScaleBlock, kScaleBlock};
  }
  /// FP8 that a checkpoint scales by channel or by tensor.
  static constexpr WeightFormat row_fp8() {
    return {.element = Element::kE4m3, .row_scales = true};
  }
  /// `group_cols` is 32, 64 or 128, and `scale` one of the 16-bit types.
  static constexpr WeightFormat int4(int group_cols, Scale scale, bool zero_points) {
    return {Element::kInt4, scale, 1, group_cols, zero_points};
  }
  static constexpr WeightFormat nvfp4() {
    return {Element::kE2m1, Scale::kE4m3, 1, 16, false, true};
  }

  bool operator==(const WeightFormat&) const = default;

  constexpr bool quantized() const { return element != Element::kModelType; }
  constexpr bool four_bits() const {
    return element == Element::kInt4 || element == Element::kE2m1;
  }

  /// The bytes of a row of `cols` quantized values. Two of 4 bits share a byte, the first in its
  /// low half.
  constexpr int64_t row_bytes(int64_t cols) const { return four_bits() ? (cols + 1) / 2 : cols; }

  /// For the log, such as "INT4 in groups of 128"; empty if it is not quantized.
  std::string describe() const;
};

}  // namespace foveal
