#include "chat/output/parsers/json_text.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "chat/output/parsers/json_syntax.h"

namespace foveal {

void append_json_escaped(std::string_view text, std::string& out) {
  constexpr std::string_view kNamed = "\"\\\n\r\t";
  constexpr std::string_view kNames = "\"\\nrt";
  for (const char byte : text) {
    if (const size_t named = kNamed.find(byte); named != std::string_view::npos) {
      out += {'\\', kNames[named]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      out += byte;
    }
  }
}

std::string json_quoted(std::string_view text) {
  std::string out = "\"";
  append_json_escaped(text, out);
  return out + '"';
}

std::optional<std::string> json_unquoted(std::string_view json) {
  if (!json.starts_with('"') || !is_json(json)) return std::nullopt;
  const Json text = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!text.is_string()) return std::nullopt;  // It holds half of a surrogate pair.
  return text.get<std::string>();
}

}  // namespace foveal
