#include "text/jinja/arena.h"

#include <algorithm>

#include "base/system.h"
#include "base/types.h"
#include "text/jinja/error.h"

namespace foveal::jinja {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLargestSharedBytes = 0;  // The sanitizer sees no overrun inside a block.
#else
constexpr size_t kLargestSharedBytes = kBlockBytes / 4;
#endif
constexpr size_t kAlignment = 8;
constexpr size_t kGrowableBytes = 256;

thread_local Arena* current_arena = nullptr;

}  // namespace

Arena::Arena(Provenance* provenance) : provenance_(provenance) {
  FOVEAL_CHECK(current_arena == nullptr);
  current_arena = this;
}

Arena::~Arena() { current_arena = nullptr; }

Arena& Arena::current() { return *current_arena; }

void Arena::spend(uint64_t steps) {
  steps_ += steps;
  if (steps_ > limits_->template_steps) {
    throw TemplateError("rendering takes more than {} steps; raise FOVEAL_MAX_TEMPLATE_STEPS",
                        limits_->template_steps);
  }
}

void Arena::charge(size_t bytes) {
  if (bytes > limits_->template_memory - bytes_) fail_for_memory();
  bytes_ += bytes;
}

void* Arena::allocate(size_t bytes) {
  bytes = round_up(bytes, kAlignment);
  charge(bytes);
  if (bytes > kLargestSharedBytes) {
    return blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
  }
  if (bytes > free_.size()) {
    blocks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kBlockBytes));
    free_ = {blocks_.back().get(), kBlockBytes};
  }
  void* memory = free_.data();
  free_ = free_.subspan(bytes);
  return memory;
}

const std::byte* Arena::join(std::span<const std::byte> left, std::span<const std::byte> right) {
  const std::byte* end = left.data() + left.size();
  const auto spare = spare_bytes_after_.find(end);
  if (spare != spare_bytes_after_.end() && spare->second > right.size()) {
    const size_t remaining = spare->second - right.size();
    spare_bytes_after_.erase(spare);
    // Only memory of this arena is listed, and no value has seen what lies past `end`.
    spare_bytes_after_[std::copy(right.begin(), right.end(), const_cast<std::byte*>(end))] =
        remaining;
    return left.data();
  }
  const size_t size = left.size() + right.size();
  const size_t room = size < kGrowableBytes ? 0 : size / 2;
  auto* joined = static_cast<std::byte*>(allocate(size + room));
  std::copy(right.begin(), right.end(), std::copy(left.begin(), left.end(), joined));
  if (room > 0) spare_bytes_after_[joined + size] = room;
  return joined;
}

Nesting::Nesting() : arena_(Arena::current()) {
  arena_.spend(1);
  if (arena_.depth_ == kMaxDepth) {
    throw TemplateError("calls or values nest more than {} levels deep", kMaxDepth);
  }
  ++arena_.depth_;
}

void fail_for_memory() {
  throw TemplateError("rendering needs more than {} of memory; raise FOVEAL_MAX_TEMPLATE_MEMORY",
                      format_bytes(request_limits().template_memory));
}

void check_text_size(size_t bytes) {
  if (const size_t most = request_limits().template_text(); bytes > most) {
    throw TemplateError("a text is longer than {}, a quarter of FOVEAL_MAX_TEMPLATE_MEMORY",
                        format_bytes(most));
  }
}

}  // namespace foveal::jinja
