#pragma once

#include <set>
#include <string_view>

namespace foveal {

/// Hosted tools, such as web search, are those that OpenAI or Anthropic would run. Agents list them
/// beside their own by default, so they are left out of the prompt and the request is served.
class HostedTools {
 public:
  /// Whether a tool of this type is hosted. If so, it is noted for `log`.
  bool skips(std::string_view type);

  void log() const;

 private:
  std::set<std::string_view> skipped_;
};

}  // namespace foveal
