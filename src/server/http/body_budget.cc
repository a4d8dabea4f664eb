#include "server/http/body_budget.h"

#include <algorithm>

#include "base/system.h"
#include "server/http/request_parser.h"

namespace foveal::http {
namespace {

constexpr uint64_t kSmallBodyBytes = 64 << 10;
constexpr uint64_t kLeastShareBytes = 4 << 10;  // Covers a waiting request's other memory.

}  // namespace

void BodyShare::require_fit(uint64_t bytes) const {
  const uint64_t others = budget_->used_bytes_ - bytes_;
  const uint64_t usual = budget_->most_bytes_;
  const uint64_t most = bytes <= kSmallBodyBytes ? usual + usual / 4 : usual;
  if (others == 0 || (others <= most && bytes <= most - others)) return;
  throw ProtocolError(
      503, fmt::format("the queue is full: {} of requests are arriving or being prepared, and the "
                       "limit is {}; try again later, or raise FOVEAL_HTTP_MAX_PENDING_BODY_SIZE",
                       format_bytes(others), format_bytes(usual)));
}

void BodyShare::grow_to(uint64_t bytes) {
  bytes = std::max(bytes, kLeastShareBytes);
  require_fit(bytes);
  budget_->used_bytes_ += bytes - bytes_;
  bytes_ = bytes;
}

}  // namespace foveal::http
