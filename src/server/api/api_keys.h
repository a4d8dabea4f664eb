#pragma once

#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http/http_server.h"

namespace foveal {

/// The keys of `--api-key`. How long a check takes says nothing about them.
class ApiKeys {
 public:
  explicit ApiKeys(const std::vector<std::string>& keys);

  /// Whether `Authorization: Bearer` or `x-api-key` has a valid key, or none is needed.
  bool admit(const http::Request& request) const;

 private:
  bool matches(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace foveal
