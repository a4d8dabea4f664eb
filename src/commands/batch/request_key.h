#pragma once

#include <compare>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/sha256.h"

namespace foveal::cli {

/// What ties a result to its line of the input, in a fixed size.
struct RequestKey {
  Digest custom_id{};
  /// A hash of the whole line, which tells apart requests that share a `custom_id`. 0: unknown.
  uint64_t fingerprint = 0;

  auto operator<=>(const RequestKey&) const = default;
};

inline Digest digest_of_text(std::string_view text) { return Sha256().add_bytes(text).finish(); }

inline uint64_t fingerprint_of(std::string_view line) {
  uint64_t fingerprint = 0;
  std::memcpy(&fingerprint, digest_of_text(line).data(), sizeof fingerprint);
  return fingerprint;
}

}  // namespace foveal::cli
