#include "backends/cuda/runtime/tensor_map.h"

#include <cuda_runtime_api.h>

#include <array>

#include "backends/cuda/runtime/handles.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

/// The driver is not linked, so the runtime finds its function.
auto* find_map_encoder() {
  constexpr unsigned kFirstVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion,
                                         cudaEnableDefault),
        "asking the driver for tensor maps");
  if (function == nullptr) throw DeviceError("the NVIDIA driver has no tensor maps; update it");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap make_tensor_map(const Matrix& matrix, int rows) {
  static auto* const encode = find_map_encoder();
  const std::array sizes = {static_cast<cuuint64_t>(matrix.cols),
                            static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_bytes = matrix.stride * sizeof(uint16_t);
  const std::array<cuuint32_t, 2> box = {kBoxBytes / sizeof(uint16_t),
                                         static_cast<cuuint32_t>(rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), matrix.data, sizes.data(), &row_bytes,
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError("the driver cannot map a {}x{} matrix (error {})", matrix.rows, matrix.cols,
                      static_cast<int>(status));
  }
  return map;
}

CUtensorMap make_plain_tensor_map(void* data, int64_t rows, int64_t row_bytes, int box_rows,
                                  int box_bytes) {
  static auto* const encode = find_map_encoder();
  const auto stride = static_cast<cuuint64_t>(row_bytes);
  const std::array sizes = {stride / 8, static_cast<cuuint64_t>(rows)};
  const std::array box = {static_cast<cuuint32_t>(box_bytes / 8),
                          static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT64, sizes.size(), data, sizes.data(), &stride,
             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError("the driver cannot map {} rows of {} bytes (error {})", rows, row_bytes,
                      static_cast<int>(status));
  }
  return map;
}

}  // namespace foveal::cuda
