#pragma once

#include <memory>

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/context.h"
#include "ops/attention.h"

namespace foveal::cuda {

/// Decode reads a batch's lengths, tables and positions while earlier kernels still run, so they
/// must come from a copy, or from a kernel that does not let its successor start early.
std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec);

std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec);

}  // namespace foveal::cuda
