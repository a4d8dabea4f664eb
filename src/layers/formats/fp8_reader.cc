// FP8 as the `fp8` method, compressed-tensors and ModelOpt store it: weight = code × scale. Despite
// its name, `weight_scale_inv` is multiplied too.

#include "layers/formats/readers.h"

namespace foveal {

std::optional<Weight> read_fp8(StoredMatrix& matrix) {
  const bool turned = matrix.inputs_first();
  const Shape shape =
      turned ? Shape{matrix.cols(), matrix.rows()} : Shape{matrix.rows(), matrix.cols()};
  const int64_t down = ceil_div<int64_t>(shape[0], kScaleBlock);
  const int64_t across = ceil_div<int64_t>(shape[1], kScaleBlock);
  const auto upright = [&](const Weight& stored) { return turned ? stored.transposed() : stored; };

  const Quantization& config = matrix.quantization();
  const bool expects_blocks = config.usual_format == WeightFormat::block_fp8();
  const bool inverse =
      matrix.peek("weight_scale_inv") != nullptr ||
      (matrix.peek("weight_scale") == nullptr && config.method == "fp8" && expects_blocks);
  const char* part = inverse ? "weight_scale_inv" : "weight_scale";
  const std::optional<TensorSlice> stored = matrix.take("weight", kFp8TypeName, shape);
  const std::optional<TensorSlice> scales = matrix.take(part, "");
  if (!stored || !scales) return std::nullopt;
  const Weight codes =
      upright({StoredValues{stored->tensor->file, stored->offset}, shape[0], shape[1]});

  // ModelOpt keeps the dimensions over which it took each block's largest value.
  if (scales->shape == Shape{down, across} || scales->shape == Shape{down, 1, across, 1}) {
    if (expects_blocks || scales->size() > 1) {
      return Weight::block_fp8(codes, upright(scales->floats(down, across)));
    }
  } else if (expects_blocks && scales->size() != 1 && scales->size() != matrix.rows()) {
    matrix.note_shape(*scales, Shape{down, across});
    return std::nullopt;
  }
  const std::optional<Weight> row_scales = matrix.take_row_scales(part);
  if (!row_scales) return std::nullopt;
  return Weight::quantized(WeightFormat::row_fp8(), codes, {.row_scales = *row_scales});
}

}  // namespace foveal
