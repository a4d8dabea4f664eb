#include "chat/render/past_arguments.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/limits.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/request/json_parser.h"
#include "text/jinja/unicode.h"

namespace foveal {
namespace {

/// JSON for the object that `text` is or starts, if that loses none of its words. A member that was
/// cut before its value gets an empty one.
std::optional<std::string> closed_object(std::string_view text) {
  if (!text.starts_with('{')) return std::nullopt;
  const std::string_view words = text.substr(0, text.find_last_not_of(",.+-\\") + 1);
  for (const std::string_view ending : {"", "\"", ":\"", "\":\""}) {
    ClosedJson closed = close_json(std::string(text).append(ending));
    if (!closed.is_malformed && closed.json.starts_with(words)) return std::move(closed.json);
  }
  return std::nullopt;
}

}  // namespace

Json past_arguments(const Field& arguments, size_t& json_values) {
  if (arguments.is_object()) return *arguments.json();
  if (!arguments) return Json::object();
  const std::string written =
      arguments.is_text() ? std::string(jinja::strip(arguments.text())) : arguments.dump();
  if (written.empty() || written == "null" || written == "[]") return Json::object();
  if (std::optional<std::string> object = closed_object(written)) {
    try {
      return *parse_json_object(std::move(*object), arguments.path(), json_values);
    } catch (const RequestError&) {
      // Otherwise it nests too deep or holds too large a number, which a model can write as well.
      if (json_values > request_limits().json_values) throw;
    }
  }
  return {{"arguments", written}};
}

}  // namespace foveal
