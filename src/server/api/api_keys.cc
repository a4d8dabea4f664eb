#include "server/api/api_keys.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <cstring>

namespace foveal {

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(Sha256().add_bytes(key).finish());
}

bool ApiKeys::admit(const http::Request& request) const {
  if (digests_.empty()) return true;
  constexpr const char* kScheme = "Bearer ";
  const std::string_view authorization = request.header("Authorization").value_or("");
  const std::string scheme(authorization.substr(0, std::strlen(kScheme)));
  if (strcasecmp(scheme.c_str(), kScheme) == 0 && matches(authorization.substr(scheme.size()))) {
    return true;
  }
  const std::string_view key = request.header("x-api-key").value_or("");
  return !key.empty() && matches(key);
}

bool ApiKeys::matches(std::string_view key) const {
  const Digest given = Sha256().add_bytes(key).finish();
  bool found = false;
  for (const Digest& digest : digests_) {
    found |= CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

}  // namespace foveal
