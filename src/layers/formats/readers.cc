#include "layers/formats/readers.h"

#include <cmath>

#include "base/error.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

using MatrixReader = std::optional<Weight> (*)(StoredMatrix&);

MatrixReader choose_reader(const StoredMatrix& matrix) {
  const std::string_view plain = matrix.type_of("weight");
  if (plain == kFp8TypeName) return read_fp8;
  if (plain == kByteTypeName && matrix.peek("weight_scale") != nullptr) return read_modelopt_nvfp4;
  if (!plain.empty()) return nullptr;
  if (const std::string_view packed = matrix.type_of("weight_packed"); !packed.empty()) {
    return packed == kByteTypeName ? read_compressed_nvfp4 : read_compressed_int4;
  }
  const StoredTensor* words = matrix.peek("qweight");
  if (words == nullptr) return nullptr;
  // AWQ has a run of words for each input, and GPTQ for every eight.
  const Shape& shape = words->shape;
  const int64_t runs = shape.size() < 2 ? 0 : shape[shape.size() - 2];
  if (runs == ceil_div<int64_t>(matrix.cols(), 8)) return read_gptq;
  return runs == matrix.cols() || matrix.quantization().method == "awq" ? read_awq : read_gptq;
}

}  // namespace

std::optional<Weight> read_quantized(StoredMatrix& matrix) {
  const MatrixReader reader = choose_reader(matrix);
  if (reader == nullptr) return std::nullopt;
  if (std::optional<Weight> weight = reader(matrix)) return weight;
  return Weight(RandomValues{}, matrix.rows(), matrix.cols());
}

Weight read_cache_scale(TensorStore& tensors, const std::string& name) {
  const StoredTensor& tensor = *tensors.take_stored(name);
  const TensorSlice slice{&tensor, tensor.offset, tensor.shape};
  if (!tensor.dtype) {
    tensors.note_type(tensor, "BF16, F16 or F32");
    return {};
  }
  if (slice.size() != 1) {
    throw LoadError(
        "{} holds {} scales for the FP8 cache, and foveal takes one for a layer; leave "
        "--kv-cache-dtype out",
        quote(tensor.name, 200), slice.size());
  }
  return mapped(slice.floats(1, 1), [stored = tensor.name](float scale) {
    if (std::isnormal(scale) && scale > 0) return scale;
    throw LoadError("{} is {}, which cannot scale an FP8 cache; leave --kv-cache-dtype out",
                    quote(stored, 200), scale);
  });
}

}  // namespace foveal
