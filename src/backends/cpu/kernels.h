#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "ops/linear.h"

namespace foveal::cpu {

/// The right-hand side of every matmul is cut into panels of this many columns, each stored as
/// [depth][kPanel]. Weights and the cache are kept that way on every processor.
inline constexpr int kPanel = 16;

/// sums = left × right, or += if `accumulate`. Each sum takes its terms one by one in order, so its
/// bits do not depend on how a matmul is cut up, along any side.
struct Matmul {
  const float* left = nullptr;  // [rows][depth]
  int64_t left_stride = 0;
  const void* right = nullptr;  // [panels][depth][kPanel]
  DType right_type = DType::kFloat32;
  const float* scales = nullptr;  // If set, `right` is E4M3, and each panel has a scale.
  int64_t panel_stride = 0;       // In elements, like the other strides.
  float* sums = nullptr;          // [rows][panels × kPanel]
  int64_t sums_stride = 0;
  int rows = 0;
  int panels = 0;
  int depth = 0;
  bool accumulate = false;
  int64_t prefetch_bytes = 0;  // Unless 0, reading `right` prefetches what lies this far on.
};

/// The 4-bit weights of neighbouring panels. A panel's codes are [depth / 8][kPanel] words, each
/// with eight steps of one column from its low end on. Its factors are, for each group, kPanel
/// scales of the format's type and then any kPanel bytes of zero points.
struct NibblePanels {
  WeightFormat format;
  const std::byte* codes = nullptr;
  const std::byte* factors = nullptr;
  int64_t panel_bytes = 0;  // From one panel's codes, or factors, to the next one's.

  static constexpr int kWordSteps = 8;

  static constexpr int scale_bytes(const WeightFormat& format) {
    using enum WeightFormat::Scale;
    return kPanel * (format.scale == kFloat32 ? 4 : format.scale == kE4m3 ? 1 : 2);
  }
  static constexpr int group_bytes(const WeightFormat& format) {
    return scale_bytes(format) + (format.zero_points ? kPanel : 0);
  }
};

/// out = activation(sums × factors + bias), for one row.
struct Epilogue {
  const float* sums = nullptr;     // Whole panels. If gated, gate and up panels alternate.
  const float* factors = nullptr;  // These two are laid out like the sums. Null stands for ones.
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  bool gated = false;
  float* out = nullptr;
  int count = 0;
};

/// The parameters of a norm. `bias` is null if there is none.
struct NormParameters {
  const float* weight = nullptr;
  const float* bias = nullptr;
  int channels = 0;
  float epsilon = 0;
  bool centered = false;
};

/// One query's softmax over the keys so far.
struct RunningSoftmax {
  float largest = -0x1p127f;  // Finite, so that a tile with nothing visible gives zeros.
  float total = 0;
};

struct LogitsSummary {
  float largest;
  bool finite;
};

/// The SIMD code for one instruction set. It runs on the calling thread and needs no alignment.
struct Kernels {
  const char* name;

  /// The panels that `multiply` takes at once when there are many rows.
  int tile_panels;

  void (*multiply)(const Matmul& matmul);

  /// The same with `right` in place of `matmul.right`, from step 0. Its sums have the bits that
  /// `multiply` gives on what `dequantize_nibbles` writes.
  void (*multiply_nibbles)(const Matmul& matmul, const NibblePanels& right);

  /// Writes `steps` of the first panel, rounded up to whole words, from the edge of a group on.
  void (*dequantize_nibbles)(const NibblePanels& from, int first_step, int steps, float* to);

  void (*finish)(const Epilogue& epilogue);

  /// These take a multiple of kPanel elements. Here and in `multiply`, E4M3's NaN is read as a
  /// number.
  void (*dequantize)(const void* codes, float scale, float* to, int count);
  void (*widen)(const void* from, DType dtype, float* to, int count);
  void (*narrow)(const float* from, void* to, DType dtype, int count);

  /// to = factor × from, and to += factor × from.
  void (*scale)(float factor, const float* from, float* to, int count);
  void (*add_scaled)(float factor, const float* from, float* to, int count);

  void (*normalize)(const NormParameters& norm, const float* from, float* to);

  /// Both take a multiple of kPanel scores. `weigh_scores` turns them into weights, and returns the
  /// factor by which those of earlier tiles have shrunk.
  void (*cap_scores)(float cap, float* scores, int count);
  float (*weigh_scores)(RunningSoftmax& softmax, float* scores, int count);

  LogitsSummary (*summarize)(const float* logits, int count);

  /// The sum of exp((logit - largest) × sharpness) over logits of at least `floor`.
  double (*mass_from)(float floor, const float* logits, int count, float largest, float sharpness);

  /// Lists in order the indices of logits of at least `floor`, and returns how many there are.
  /// `indices` has room for count + kPanel.
  int (*list_from)(float floor, const float* logits, int count, int32_t* indices);
};

/// The fastest kernels that this processor runs.
Kernels best_kernels();

/// The kernels that every processor of this architecture runs.
Kernels baseline_kernels();

}  // namespace foveal::cpu
