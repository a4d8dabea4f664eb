#pragma once

#include <memory>

#include "backends/cuda/context.h"
#include "ops/attention.h"

namespace foveal::cuda {

/// Tokens in one page of an attention layer.
inline constexpr int kBlockTokens = 64;

std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec);
std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec);

}  // namespace foveal::cuda
