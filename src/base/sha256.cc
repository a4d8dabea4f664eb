#include "base/sha256.h"

#include <openssl/evp.h>

#include "base/error.h"

namespace foveal {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Fetched once: OpenSSL otherwise looks the algorithm up, under a lock, for every hash.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  FOVEAL_CHECK(context_ && EVP_DigestInit_ex(context_.get(), algorithm, nullptr) == 1);
}

Sha256& Sha256::add_bytes(std::string_view bytes) {
  FOVEAL_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Digest Sha256::finish() {
  Digest digest{};
  FOVEAL_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return digest;
}

std::string to_hex(const Digest& digest) {
  std::string hex;
  for (const uint8_t byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace foveal
