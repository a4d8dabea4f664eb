#include "base/limits.h"

#include <atomic>

#include "base/error.h"

namespace foveal {
namespace {

/// Earlier limits are kept, since a request may still be reading them.
struct LimitsInForce {
  RequestLimits limits;
  const LimitsInForce* earlier = nullptr;
};

constexpr LimitsInForce kUsualLimits;
std::atomic<const LimitsInForce*> limits_in_force = &kUsualLimits;

}  // namespace

const RequestLimits& request_limits() { return limits_in_force.load()->limits; }

void set_request_limits(const RequestLimits& limits) {
  auto* const next = new LimitsInForce{limits};
  next->earlier = limits_in_force.exchange(next);
}

void require_at_most(size_t most, size_t count, std::string_view what, const std::string& field,
                     std::string_view setting) {
  if (count <= most) return;
  throw bad_value(field, "has {} {}, but at most {} are allowed; send fewer, or raise {}", count,
                  what, most, setting);
}

}  // namespace foveal
