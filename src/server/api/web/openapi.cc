#include "server/api/web/openapi.h"

#include <algorithm>
#include <vector>

#include "net/url.h"
#include "server/api/access.h"
#include "server/api/json_writer.h"
#include "server/api/web/web_files.h"

namespace foveal {
namespace {

/// Writes one member of a `content` map. `name` is a schema's, or a media type of plain text.
void write_media_type(JsonWriter& json, std::string_view name) {
  const bool is_text = name.starts_with("text/");
  json.key(is_text ? name : "application/json").begin_object();
  if (!is_text) {
    json.key("schema").begin_object().key("$ref").text(
        fmt::format("#/components/schemas/{}", name));
    json.end_object();
  }
  json.end_object();
}

void write_outcome(JsonWriter& json, std::string_view status, std::string_view description,
                   std::string_view content, bool may_stream = false) {
  json.key(status).begin_object().key("description").text(description);
  if (!content.empty()) {
    write_media_type(json.key("content").begin_object(), content);
    if (may_stream) write_media_type(json, "text/event-stream");
    json.end_object();
  }
  json.end_object();
}

void write_operation(JsonWriter& json, const Route& route, bool has_keys) {
  json.key(ascii_lowercase(route.method)).begin_object().key("summary").text(route.summary);
  if (const size_t open = route.path.find('{'); open != std::string_view::npos) {
    json.key("parameters").begin_list().begin_object();
    json.key("name").text(route.path.substr(open + 1, route.path.find('}') - open - 1));
    json.raw(R"("in":"path","required":true,"schema":{"type":"string","minLength":1})");
    json.end_object().end_list();
  }
  if (!route.request.empty()) {
    json.key("requestBody").begin_object().key("required").boolean(true);
    write_media_type(json.key("content").begin_object(), route.request);
    json.end_object().end_object();
  }
  const bool needs_key = has_keys && !needs_no_key(route.path);
  if (needs_key) json.raw(R"("security":[{"bearer":[]},{"apiKey":[]}])");

  const bool is_anthropic = error_shape_of(route.path) == ErrorShape::kAnthropic;
  const std::string_view error = is_anthropic ? "MessagesError" : "Error";
  json.key("responses").begin_object();
  write_outcome(json, "200", "Success", route.reply, route.may_stream);
  if (needs_key) {
    write_outcome(json, "401", "The key is missing or wrong",
                  is_anthropic ? error : "Unauthorized");
  }
  write_outcome(json, "4XX", "The request is at fault", error);
  write_outcome(json, "5XX", "The server is overloaded, or has failed",
                route.reply.empty() ? "" : error);
  json.end_object().end_object();
}

}  // namespace

std::string describe_api(std::span<const Route> routes, bool has_keys) {
  std::string out;
  JsonWriter json(out);
  json.begin_object().raw(R"("openapi":"3.1.0")").key("info").begin_object();
  json.key("title").text("foveal").key("version").text(FOVEAL_VERSION).key("description");
  json.text(
      "OpenAI's protocol as vLLM extends it, and Anthropic's Messages. A field that is null "
      "is unset, and a field that is not listed is ignored.");
  // A relative URL holds behind any proxy.
  json.end_object().raw(R"("servers":[{"url":"./"}])").key("paths").begin_object();
  std::vector<std::string_view> written;
  for (const Route& first : routes) {
    if (!first.disabled.empty() || std::ranges::count(written, first.path) > 0) continue;
    json.key(written.emplace_back(first.path)).begin_object();
    for (const Route& route : routes) {
      if (route.path == first.path) write_operation(json, route, has_keys);
    }
    json.end_object();
  }
  json.end_object().key("components").begin_object().key("schemas").raw(web_file("schemas.json"));
  json.raw(R"("securitySchemes":{"bearer":{"type":"http","scheme":"bearer"},)"
           R"("apiKey":{"type":"apiKey","in":"header","name":"x-api-key"}})");
  json.end_object().end_object();
  return out;
}

}  // namespace foveal
