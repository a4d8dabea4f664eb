#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/address.h"

namespace foveal {

/// Where media may come from.
struct MediaAccess {
  std::optional<std::filesystem::path> local_folder;  // --allowed-local-media-path
  /// --allowed-media-domains. A host that it names may be at any address, and `*` stands for every
  /// public one. If it is empty, every public host is allowed,
  std::vector<std::string> domains;
  bool allow_private_hosts = true;  // and so are loopback and private ones, but not in a server.
  bool follow_redirects = true;
  std::chrono::milliseconds timeout{5000};  // For one try.
  int tries = 3;                            // Only time-outs, lost connections and 5xx are retried.
  uint64_t max_bytes = uint64_t{256} << 20;
};

/// The most guarded class of address that `host` may have; nothing if it may not be asked at all.
std::optional<AddressClass> allowed_reach(const MediaAccess& access, std::string_view host);

enum class MediaScheme { kData, kFile, kHttp };

/// Throws RequestError for a URL of any other scheme.
MediaScheme media_scheme(std::string_view url);

/// The bytes of a `data:` URL; `LocalFile` and `Downloads` read the others. Every failure of the
/// three is a RequestError without a field: kBadValue for a URL that is malformed or not allowed,
/// kUnusableUrl for one that yields nothing.
std::string read_data_url(std::string_view url, const MediaAccess& access);

/// Throws RequestError if one file may not be so large.
void check_media_size(uint64_t bytes, const MediaAccess& access);

}  // namespace foveal
