// Reads one JSON job per line and answers each on one line.
//
// A job has `folder`, `markers`, perhaps `source`, and `renders`: each has `variables` and perhaps
// `continue`. In variables, a string that starts with "bind:" goes through ChatTemplate::binding.

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/template/chat_template.h"

namespace foveal {
namespace {

void bind_strings(const ChatTemplate& chat_template, Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) bind_strings(chat_template, item);
  } else if (value.is_string() && value.get_ref<std::string&>().starts_with("bind:")) {
    value = chat_template.binding(value.get<std::string>().substr(5));
  }
}

Json render(const ChatTemplate& chat_template, Json& request) {
  bind_strings(chat_template, request["variables"]);
  try {
    const RenderedChat chat =
        chat_template.render(request["variables"], request.value("continue", false));
    Json sites = Json::array();
    for (const auto& site : chat.sites) sites.push_back({site.offset, site.marker});
    return {{"text", chat.text}, {"sites", sites}};
  } catch (const RequestError& error) {
    return {{"error", error.what()}};
  }
}

Json answer(Json job) {
  std::optional<std::string> source;
  if (job["source"].is_string()) source = job["source"].get<std::string>();
  try {
    const auto loaded = ChatTemplate::load(job["folder"].get<std::string>(), source,
                                           job["markers"].get<std::vector<std::string>>());
    if (!loaded) return {{"absent", true}};
    Json renders = Json::array();
    for (Json& request : job["renders"]) renders.push_back(render(*loaded, request));
    return {{"parts", loaded->takes_content_parts()}, {"renders", renders}};
  } catch (const LoadError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace foveal

int main() {
  std::ifstream jobs("/dev/stdin");
  for (std::string line; std::getline(jobs, line);) {
    std::puts(foveal::answer(foveal::Json::parse(line)).dump().c_str());
    std::fflush(stdout);
  }
}
