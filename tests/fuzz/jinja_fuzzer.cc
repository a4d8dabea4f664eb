// An input is a chat template.

#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "tests/fuzz/harness.h"
#include "text/jinja/provenance.h"
#include "text/template/chat_template.h"

namespace foveal::fuzz {
namespace {

constexpr const char* kMarker = "<image>";

Json read_variables() {
  // Far lower than usual, so that a runaway template costs little.
  set_request_limits({.template_steps = 5'000, .template_memory = 256 << 10});
  Json variables = read_json_object(fixture_folder() / "variables.json");
  variables["messages"].push_back({{"role", "user"}, {"content", kMarker}});
  return variables;
}

}  // namespace

void test_input(std::string_view input) {
  static const Json variables = read_variables();
  std::unique_ptr<ChatTemplate> loaded;
  const auto load = [&] {
    loaded = ChatTemplate::load(fixture_folder(), std::string(input), {kMarker});
  };
  if (!is_accepted<LoadError>(load)) return;

  const bool continued = choice(input, 0, 16) == 0;
  RenderedChat chat;
  if (!is_accepted<RequestError>([&] { chat = loaded->render(variables, continued); })) return;
  FOVEAL_CHECK(is_utf8(chat.text));

  // Media goes only where the template wrote a marker, never where a user typed one.
  FOVEAL_CHECK(chat.sites.empty() || input.find(kMarker) != std::string_view::npos);
  for (const RenderedChat::Site& site : chat.sites) {
    FOVEAL_CHECK(std::string_view(chat.text).substr(site.offset).starts_with(kMarker));
  }

  // One request leaves nothing behind for the next.
  if (input.find("strftime_now") == std::string_view::npos) {
    FOVEAL_CHECK(loaded->render(variables, continued).text == chat.text);

    // Following the text takes memory, but changes neither the result nor the variables.
    Json followed = variables;
    jinja::ShownText shown;
    RenderedChat again;
    if (is_accepted<RequestError>([&] { again = loaded->render(followed, continued, shown); })) {
      FOVEAL_CHECK(again.text == chat.text && followed == variables);
    }
  }
}

}  // namespace foveal::fuzz
