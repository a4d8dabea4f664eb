#include "server/api/new_id.h"

#include <fmt/format.h>

#include <atomic>
#include <random>

#include "base/random.h"

namespace foveal {

std::string new_id() {
  static const uint64_t key = uint64_t{std::random_device()()} << 32 | std::random_device()();
  static std::atomic<uint64_t> count = 0;
  return fmt::format("{:016x}", random_bits(key, count++));
}

}  // namespace foveal
