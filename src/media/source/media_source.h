#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// Where media may come from.
struct MediaAccess {
  std::optional<std::filesystem::path> local_folder;  // --allowed-local-media-path
  std::vector<std::string> domains;                   // --allowed-media-domains; empty allows all.
  bool follow_redirects = true;
  std::chrono::milliseconds timeout{5000};  // For one try.
  int tries = 3;                            // Only time-outs, lost connections and 5xx are retried.
  uint64_t max_bytes = uint64_t{256} << 20;
};

/// The bytes behind a `data:`, `http(s):` or `file:` URL. It blocks, and gives up soon after
/// `cancelled` turns true. Every failure is a RequestError without a field: kBadValue for a URL
/// that is malformed or not allowed, kUnusableUrl for one that yields nothing.
std::string read_media(std::string_view url, const MediaAccess& access,
                       const std::function<bool()>& cancelled);

}  // namespace foveal
