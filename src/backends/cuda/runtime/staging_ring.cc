#include "backends/cuda/runtime/staging_ring.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/kernels/transfer.h"
#include "base/types.h"

namespace foveal::cuda {
namespace {

// The segments together hold a 16-megapixel image.
constexpr size_t kSegments = 32;
constexpr size_t kSegmentBytes = size_t{2} << 20;
constexpr size_t kAlignment = 256;

}  // namespace

StagingRing::StagingRing() : memory_(allocate_pinned(kSegments * kSegmentBytes)) {
  for (size_t i = 0; i < kSegments; ++i) fetched_.push_back(create_event());
}

void StagingRing::upload(const Context& context, void* to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    if (used_bytes_ == kSegmentBytes) next_segment(context);
    const size_t piece = std::min(bytes - done, kSegmentBytes - used_bytes_);
    std::byte* staged = memory_.get() + segment_ * kSegmentBytes + used_bytes_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    transfer(context, static_cast<std::byte*>(to) + done, staged, piece, cudaMemcpyHostToDevice);
    used_bytes_ += round_up(piece, kAlignment);
    done += piece;
  }
}

void StagingRing::next_segment(const Context& context) {
  check(cudaEventRecord(fetched_[segment_].get(), context.stream()), "an upload");
  segment_ = (segment_ + 1) % kSegments;
  used_bytes_ = 0;
  check(cudaEventSynchronize(fetched_[segment_].get()), "an upload");
}

}  // namespace foveal::cuda
