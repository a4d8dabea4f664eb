#include "server/api/new_id.h"

#include <fmt/format.h>
#include <openssl/rand.h>

#include <cstdint>

#include "base/error.h"

namespace foveal {

std::string new_id() {
  uint64_t bits[2] = {};
  FOVEAL_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(&bits), sizeof bits) == 1);
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace foveal
