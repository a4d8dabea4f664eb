#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

// How a Matroska file ends. libav reports that a file ends early, but not by how much. This needs
// no libav, so that a fuzzer can include it.

namespace foveal {

enum class ClusterEnd {
  kLastBlock,      // Nothing is known to be missing beyond the block in which the file ends.
  kBlocksMissing,  // The cluster says that more blocks followed.
  kDamaged,        // It does not consist of blocks up to the end of the file.
};

/// Takes an EBML size off the front of `bytes`: its first set bit gives its length. Nothing if it
/// is invalid or cut off; UINT64_MAX if it is all ones, which means "unknown".
inline std::optional<uint64_t> take_ebml_size(std::string_view& bytes) {
  const size_t length = bytes.empty() ? 1 : std::countl_zero(static_cast<uint8_t>(bytes[0])) + 1;
  if (length > 8 || length > bytes.size()) return std::nullopt;
  uint64_t size = 0;
  for (size_t i = 0; i < length; ++i) size = size << 8 | static_cast<uint8_t>(bytes[i]);
  bytes.remove_prefix(length);
  const uint64_t ones = (uint64_t{1} << (7 * length)) - 1;
  return (size & ones) == ones ? UINT64_MAX : size & ones;
}

/// Walks the last cluster that starts in `tail`, the end of a file.
inline ClusterEnd read_last_cluster(std::string_view tail) {
  constexpr std::string_view kClusterId = "\x1f\x43\xb6\x75";
  const size_t start = tail.rfind(kClusterId);
  if (start == tail.npos) return ClusterEnd::kDamaged;
  std::string_view rest = tail.substr(start + kClusterId.size());
  const std::optional<uint64_t> size = take_ebml_size(rest);
  if (!size) return ClusterEnd::kDamaged;
  const bool is_sized = *size != UINT64_MAX;
  if (is_sized && *size < rest.size()) return ClusterEnd::kDamaged;
  const uint64_t absent = is_sized ? *size - rest.size() : 0;
  while (!rest.empty()) {
    if (static_cast<uint8_t>(rest[0]) < 0x80) return ClusterEnd::kDamaged;  // Ids have one byte.
    rest.remove_prefix(1);
    const std::optional<uint64_t> element = take_ebml_size(rest);
    if (!element) break;
    if (*element > rest.size()) {
      return *element - rest.size() < absent ? ClusterEnd::kBlocksMissing : ClusterEnd::kLastBlock;
    }
    rest.remove_prefix(*element);
  }
  if (absent > 0) return ClusterEnd::kBlocksMissing;
  return rest.empty() ? ClusterEnd::kLastBlock : ClusterEnd::kDamaged;
}

}  // namespace foveal
