#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace foveal {

struct HubOptions {
  std::optional<std::string> revision;                // A branch, tag or commit; "main" if unset.
  std::optional<std::filesystem::path> download_dir;  // Instead of the standard hub cache.
  std::optional<std::string> token;                   // Instead of HF_TOKEN or the stored login.
  bool weights = true;                                // False fetches only configs and tokenizer.
  bool needs_tokenizer = true;                        // A snapshot without one is incomplete.
  /// Whether to send HF_TOKEN or the stored login. If unset: unless HF_HUB_DISABLE_IMPLICIT_TOKEN.
  std::optional<bool> use_stored_token;
  /// Sees the snapshot's small files before weights are downloaded, which it can stop by throwing.
  std::function<void(const std::filesystem::path&)> check_before_weights;
};

/// The folder that holds `model`: itself if it is a folder, otherwise its snapshot in the standard
/// hub cache, downloaded as far as needed. Throws LoadError with the cause and the remedy.
std::filesystem::path locate_checkpoint(const std::string& model, const HubOptions& options);

}  // namespace foveal
