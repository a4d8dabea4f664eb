#include "kernel_check/table.h"

namespace foveal::kernel_check {

Weight random_weight(uint64_t seed, int rows, int cols, float mean, float spread) {
  return {RandomValues{.key = random_bits(seed, 0), .mean = mean, .spread = spread}, rows, cols};
}

Table random_table(uint64_t seed, int rows, int cols, DType dtype, float mean, float spread) {
  if (rows == 0) return {.cols = cols};
  return {rows, cols, random_weight(seed, rows, cols, mean, spread).to_floats(dtype)};
}

double roundoff(DType dtype) {
  if (dtype == DType::kFloat32) return 0x1p-24;
  return dtype == DType::kFloat16 ? 0x1p-11 : 0x1p-8;
}

}  // namespace foveal::kernel_check
