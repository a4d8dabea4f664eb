#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace foveal {

struct TemplateSource {
  std::string text;
  std::string origin;  // Where it came from, for messages.
};

/// What a checkpoint's folder says about chat.
struct TemplateFiles {
  /// By name. A template without one is "default".
  std::map<std::string, TemplateSource> templates;
  /// Such as `bos_token`.
  std::map<std::string, std::string> special_tokens;
};

/// Reads the files that transformers reads, with its order of preference. Any may be absent.
/// Throws LoadError for one that is malformed.
TemplateFiles read_template_files(const std::filesystem::path& folder);

}  // namespace foveal
