#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/safetensors.h"

namespace foveal {

/// What one tensor holds. All is zero for integers, such as packed 4-bit values.
struct TensorValues {
  int64_t count = 0;
  int64_t non_finite = 0;
  int64_t first_non_finite = 0;  // An index in storage order.
  float largest = 0;             // The largest finite magnitude; for FP8, its bit pattern.
  bool has_negative = false;
};

/// Reads every value, on up to 16 threads with buffers of 3 MiB each. Throws LoadError.
std::vector<TensorValues> scan_tensors(std::span<const StoredTensor> tensors);

}  // namespace foveal
