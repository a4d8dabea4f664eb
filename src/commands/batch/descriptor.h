#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/unique_fd.h"

namespace foveal::cli {

/// An open file, pipe or device. Failures are Errors that say `name`.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes over `number`, the result of a call such as `open`. If that failed, says why.
  Descriptor(int number, std::string name);

  /// A new file in `folder` that only this user can read, and its path.
  static std::pair<Descriptor, std::filesystem::path> create_in(
      const std::filesystem::path& folder);

  int number() const { return fd_.get(); }
  const std::string& name() const { return name_; }
  bool is_regular_file() const;

  /// The next bytes, in `buffer`; empty at the end.
  std::string_view read(std::string& buffer) const;
  /// Fills `bytes` from this offset of a regular file.
  void read_at(int64_t offset, std::span<char> bytes) const;
  void write(std::string_view bytes) const;
  /// Makes what was written to a regular file outlast a crash of the machine.
  void sync() const;

  /// Throws "cannot <action> <name>", with the reason in errno.
  [[noreturn]] void fail(std::string_view action) const;

 private:
  UniqueFd fd_;
  std::string name_;
};

/// A path as messages show it: quoted, and in full.
std::string shown_path(const std::filesystem::path& path);

}  // namespace foveal::cli
