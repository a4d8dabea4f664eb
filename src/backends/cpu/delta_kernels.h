#pragma once

#include "backends/cpu/kernels.h"

namespace foveal::cpu {

/// The delta rule's state is cut into panels of this many columns, each stored as
/// [key_size][kStatePanel], so that both passes over a panel find it in the nearest cache.
inline constexpr int kStatePanel = 4 * kPanel;

/// One token's causal convolution of `count` channels, then SiLU.
struct ConvolutionStep {
  const float* weights = nullptr;  // [taps][weight_stride]
  int weight_stride = 0;
  int taps = 0;
  const float* in = nullptr;
  float* history = nullptr;  // [taps - 1][count], oldest first. It moves on by one token.
  float* out = nullptr;
  int count = 0;
};

/// One token's update of one head's state. `value` and `out` are whole panels.
struct DeltaStep {
  float* state = nullptr;
  int key_size = 0;
  int panels = 0;
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  float decay = 0;
  float beta = 0;
  float* out = nullptr;
};

/// The delta rule's SIMD code for one instruction set.
struct DeltaKernels {
  void (*convolve)(const ConvolutionStep& step);

  /// Multiplies a head by length / sqrt(its sum of squares + 1e-6).
  void (*scale_to_length)(float length, float* head, int count);

  void (*update)(const DeltaStep& step);

  /// out = values × SiLU(gates).
  void (*gate)(const float* values, const float* gates, float* out, int count);
};

/// The delta kernels for the instruction set that `kernels` use.
DeltaKernels delta_kernels_like(const Kernels& kernels);

}  // namespace foveal::cpu
