#include "server/api/route.h"

#include "net/url.h"

namespace foveal {

std::optional<std::string> Route::match(std::string_view asked) const {
  const size_t open = path.find('{');
  if (open == std::string_view::npos)
    return asked == path ? std::optional<std::string>("") : std::nullopt;
  const std::string_view before = path.substr(0, open);
  const std::string_view after = path.substr(path.find('}') + 1);
  if (asked.size() <= before.size() + after.size() || !asked.starts_with(before) ||
      !asked.ends_with(after)) {
    return std::nullopt;
  }
  const std::string_view value = asked.substr(open, asked.size() - before.size() - after.size());
  if (value.find('/') != std::string_view::npos && !path.ends_with("{model}")) return std::nullopt;
  return percent_decode(value);
}

}  // namespace foveal
