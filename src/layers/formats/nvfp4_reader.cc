// NVFP4: E2M1 codes, an E4M3 scale for each 16 of a row, and a float32 scale for the matrix. That
// one becomes a scale for each row, so that fused matrices keep their own.

#include "layers/formats/nibbles.h"
#include "layers/formats/readers.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

std::optional<Weight> read_nvfp4(StoredMatrix& matrix, std::string_view codes_part,
                                 const std::optional<Weight>& row_scales) {
  constexpr WeightFormat kFormat = WeightFormat::nvfp4();
  const int64_t rows = matrix.rows();
  const int64_t groups = ceil_div<int64_t>(matrix.cols(), kFormat.group_cols);
  const std::optional<TensorSlice> codes =
      matrix.take(codes_part, kByteTypeName, {rows, kFormat.row_bytes(matrix.cols())});
  const std::optional<TensorSlice> scales =
      matrix.take("weight_scale", kFp8TypeName, {rows, groups});
  if (!codes || !scales || !row_scales) return std::nullopt;
  return Weight::quantized(kFormat,
                           nibble_codes(*codes, NibblePacking::kAlongRows, rows, matrix.cols()),
                           {.scales = scales->floats(rows, groups), .row_scales = *row_scales});
}

}  // namespace

std::optional<Weight> read_compressed_nvfp4(StoredMatrix& matrix) {
  std::optional<Weight> scales = matrix.take_row_scales("weight_global_scale");
  if (scales) scales = mapped(*scales, [](float divisor) { return 1 / divisor; });
  matrix.take_redundant("weight_shape");
  return read_nvfp4(matrix, "weight_packed", scales);
}

std::optional<Weight> read_modelopt_nvfp4(StoredMatrix& matrix) {
  return read_nvfp4(matrix, "weight", matrix.take_row_scales("weight_scale_2"));
}

}  // namespace foveal
