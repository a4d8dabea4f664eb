#include "server/api/api_keys.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <cstring>

namespace foveal {

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(Sha256().add_bytes(key).finish());
}

std::optional<size_t> ApiKeys::find(const http::Request& request) const {
  if (digests_.empty()) return std::nullopt;
  constexpr const char* kScheme = "Bearer ";
  const std::string_view authorization = request.header("Authorization").value_or("");
  const std::string scheme(authorization.substr(0, std::strlen(kScheme)));
  if (strcasecmp(scheme.c_str(), kScheme) == 0) {
    if (const auto index = index_of(authorization.substr(scheme.size()))) return index;
  }
  return index_of(request.header("x-api-key").value_or(""));
}

std::optional<size_t> ApiKeys::index_of(std::string_view key) const {
  const Digest given = Sha256().add_bytes(key).finish();
  std::optional<size_t> found;
  for (size_t i = 0; i < digests_.size(); ++i) {
    if (CRYPTO_memcmp(given.data(), digests_[i].data(), given.size()) == 0) found = i;
  }
  return found;
}

}  // namespace foveal
