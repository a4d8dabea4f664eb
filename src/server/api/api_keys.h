#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http/http_server.h"

namespace foveal {

/// The keys of `--api-key`. How long a check takes says nothing about them.
class ApiKeys {
 public:
  explicit ApiKeys(const std::vector<std::string>& keys);

  bool empty() const { return digests_.empty(); }

  /// Which key `Authorization: Bearer` or `x-api-key` holds, as its index, if either holds one.
  std::optional<size_t> find(const http::Request& request) const;

 private:
  std::optional<size_t> index_of(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace foveal
