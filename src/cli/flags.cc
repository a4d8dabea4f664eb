#include "cli/flags.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/split.h"

namespace foveal::cli {

std::vector<std::string_view> Flag::all_spellings() const { return split(spellings, " "); }

bool Flag::matches(std::string_view spelling) const {
  return std::ranges::any_of(all_spellings(), [&](std::string_view own) {
    return own.ends_with('*') ? spelling.starts_with(own.substr(0, own.size() - 1))
                              : spelling == own;
  });
}

bool Flag::is_default(const FlagValue& value) const {
  if (kind == Kind::kSwitch) return value.is_on() == (fallback == "true");
  const std::optional<std::string> text = value.optional_text();
  if (value.words().size() > 1) return false;
  if (!text || (kind == Kind::kJson && parse_json(*text) == Json::object())) return true;
  return std::ranges::any_of(split(fallback, " or "), [&](std::string_view equivalent) {
    return *text == equivalent || parse_json(*text) == parse_json(equivalent);
  });
}

}  // namespace foveal::cli
