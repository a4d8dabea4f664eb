#pragma once

#include <memory>

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/runtime/context.h"
#include "ops/attention.h"

namespace foveal::cuda {

/// The arrays of a batch, and the starts of segments, are read while earlier kernels still run.
/// They must come from a copy, or from a kernel that does not let its successor start early.
std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec);

std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec);

}  // namespace foveal::cuda
