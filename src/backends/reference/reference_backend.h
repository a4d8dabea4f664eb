#pragma once

#include <memory>

#include "ops/backend.h"

namespace foveal {

/// Plain scalar code that defines each op. It serves checks, never requests. Its activations are
/// float32; `model_type` only sets how parameters and cached keys and values are rounded.
std::unique_ptr<Backend> make_reference_backend(DType model_type, int block_tokens = 16);

}  // namespace foveal
