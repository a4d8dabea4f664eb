#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

struct evp_md_ctx_st;

namespace foveal {

using Digest = std::array<uint8_t, 32>;

/// Lets a Digest key an unordered container.
struct DigestHash {
  size_t operator()(const Digest& digest) const {
    size_t hash = 0;
    std::memcpy(&hash, digest.data(), sizeof hash);
    return hash;
  }
};

class Sha256 {
 public:
  Sha256();

  Sha256& add_bytes(std::string_view bytes);

  template <class T>
    requires std::has_unique_object_representations_v<T>
  Sha256& add(const T& value) {
    return add_bytes({reinterpret_cast<const char*>(&value), sizeof value});
  }

  /// Ends the hash; nothing may be added afterwards.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string to_hex(const Digest& digest);

}  // namespace foveal
