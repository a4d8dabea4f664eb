#include "server/api/blocks/hosted_tools.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"

namespace foveal {

bool HostedTools::skips(std::string_view type) {
  // A version or a variant may follow, as in web_search_20250305.
  static constexpr std::string_view kHosted[] = {
      "web_search",       "web_fetch",   "file_search", "code_interpreter", "code_execution",
      "image_generation", "tool_search", "mcp",         "advisor"};
  const auto* const found =
      std::ranges::find_if(kHosted, [&](std::string_view name) { return type.starts_with(name); });
  if (found == std::end(kHosted)) return false;
  skipped_.insert(*found);
  return true;
}

void HostedTools::log() const {
  if (skipped_.empty()) return;
  log::info("Skipped a request's hosted tools, since foveal runs none: {}",
            fmt::join(skipped_, ", "));
}

}  // namespace foveal
