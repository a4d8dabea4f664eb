#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "commands/batch/descriptor.h"
#include "commands/batch/place.h"

namespace foveal::cli {

/// Where results go, in whole lines. For a URL they gather in a local file until `finish`.
/// Failures are Errors.
class BatchOutput {
 public:
  /// Throws if `place` plainly cannot be written. It changes nothing.
  static void check(const BatchPlace& place);

  /// Empties the file, or creates it.
  explicit BatchOutput(const BatchPlace& place);

  /// If it fails, a file is left as it was before.
  void write_line(std::string_view line);

  /// Makes the lines durable, or uploads them.
  void finish();

  /// The local file, for messages.
  const std::string& name() const { return file_.name(); }

 private:
  void upload();

  std::optional<Url> url_;
  std::filesystem::path staged_;
  Descriptor file_;
};

}  // namespace foveal::cli
