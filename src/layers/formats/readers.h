#pragma once

// A reader takes the tensors of one stored scheme, and gives a weight in one of the formats that
// back ends take. It reads no values. It returns nothing after it has noted a fault.

#include <optional>
#include <string>

#include "layers/formats/stored_matrix.h"

namespace foveal {

/// Chooses the reader by the tensors that are present. Returns nothing if the matrix is not stored
/// quantized; and after a fault, a stand-in with which the load goes on to find the others.
std::optional<Weight> read_quantized(StoredMatrix& matrix);

/// E4M3 `weight`, with `weight_scale_inv` or `weight_scale` by block, channel or tensor.
std::optional<Weight> read_fp8(StoredMatrix& matrix);

/// NVFP4 as compressed-tensors stores it, and as ModelOpt does.
std::optional<Weight> read_compressed_nvfp4(StoredMatrix& matrix);
std::optional<Weight> read_modelopt_nvfp4(StoredMatrix& matrix);

/// compressed-tensors' `pack-quantized`.
std::optional<Weight> read_compressed_int4(StoredMatrix& matrix);
std::optional<Weight> read_awq(StoredMatrix& matrix);
std::optional<Weight> read_gptq(StoredMatrix& matrix);

/// The stored tensor `name` as one positive number; reading another throws LoadError.
Weight read_cache_scale(TensorStore& tensors, const std::string& name);

}  // namespace foveal
