#include "text/template/chat_template.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/error.h"
#include "text/jinja/parser.h"
#include "text/jinja/render.h"
#include "text/jinja/unicode.h"
#include "text/template/content_format.h"
#include "text/template/markers.h"
#include "text/template/template_files.h"
#include "text/template/template_refusal.h"

namespace foveal {
namespace {

constexpr size_t kMaxMessageBytes = 500;
constexpr const char* kContinueField = "continue_final_message";

// transformers appends this to the final message, to find where it ends in the rendered text. The
// space tells whether the template trims.
constexpr std::string_view kEndTag = "CONTINUE_FINAL_MESSAGE_TAG ";

// The text that a conversation ends with.
std::string& final_text(Json& messages) {
  if (messages.is_array() && !messages.empty() && messages.back().contains("content")) {
    Json& content = messages.back()["content"];
    if (content.is_string()) return content.get_ref<std::string&>();
    for (size_t i = content.is_array() ? content.size() : 0; i-- > 0;) {
      if (content[i].contains("text") && content[i]["text"].is_string()) {
        return content[i]["text"].get_ref<std::string&>();
      }
    }
  }
  throw bad_value(kContinueField, "the final message has no text to continue");
}

std::string_view cut_at_end_tag(std::string_view rendered, std::string_view final_text) {
  const size_t tag = rendered.rfind(jinja::strip(kEndTag));
  if (tag == std::string_view::npos ||
      jinja::find_text(rendered, jinja::strip(final_text)) == std::string_view::npos) {
    throw bad_value(kContinueField,
                    "the chat template drops or rewrites the final message, so it cannot be "
                    "continued");
  }
  const std::string_view kept = rendered.substr(0, tag);
  return rendered.substr(tag).starts_with(kEndTag) ? kept : jinja::strip_right(kept);
}

class JinjaChatTemplate final : public ChatTemplate {
 public:
  JinjaChatTemplate(const TemplateFiles& files, std::vector<std::string> markers)
      : disguise_(std::move(markers)),
        program_(parse(files.templates.at("default"))),
        takes_content_parts_(loops_over_content(program_)) {
    if (files.templates.contains("tool_use")) tool_program_ = parse(files.templates.at("tool_use"));
    for (const auto& [name, token] : files.special_tokens) defaults_[name] = disguise_.hide(token);
  }

  bool takes_content_parts() const override { return takes_content_parts_; }
  std::string binding(std::string text) const override { return disguise_.hide(text); }

  RenderedChat render(const Json& variables, bool continue_final_message) const override {
    if (!continue_final_message) return disguise_.reveal(run(variables, nullptr));
    Json copy = variables;
    return disguise_.reveal(run_to_final_text(copy, nullptr));
  }

  RenderedChat render(Json& variables, bool continue_final_message,
                      jinja::ShownText& shown) const override {
    jinja::Provenance provenance;
    const std::string text = continue_final_message ? run_to_final_text(variables, &provenance)
                                                    : run(variables, &provenance);
    try {
      shown = provenance.trace(text.size());
    } catch (const jinja::TemplateError& error) {
      throw failure(error);
    }
    return disguise_.reveal(text);
  }

 private:
  jinja::Block parse(const TemplateSource& source) const {
    try {
      return jinja::parse(disguise_.hide(source.text));
    } catch (const jinja::TemplateError& error) {
      throw LoadError("cannot use the chat template of {}: {}; give another with --chat-template",
                      source.origin, describe(error));
    }
  }

  std::string run(const Json& variables, jinja::Provenance* provenance) const {
    const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
    try {
      return jinja::render(has_tools && tool_program_ ? *tool_program_ : program_,
                           {&defaults_, &variables}, provenance);
    } catch (const jinja::Raised& error) {
      throw TemplateRefusal(RequestError::Kind::kBadValue, "messages",
                            "the chat template refuses them: {}", describe(error));
    } catch (const jinja::TemplateError& error) {
      throw failure(error);
    }
  }

  std::string run_to_final_text(Json& variables, jinja::Provenance* provenance) const {
    std::string& text = final_text(variables["messages"]);
    const size_t size = text.size();
    text += kEndTag;
    std::string rendered = run(variables, provenance);
    text.resize(size);  // In place, so the provenance still points at it.
    rendered.resize(cut_at_end_tag(rendered, text).size());
    return rendered;
  }

  RequestError failure(const jinja::TemplateError& error) const {
    return bad_value("messages", "the chat template fails on them: {}", describe(error));
  }

  // The markers' stand-ins (markers.h) are replaced before the message is cut, so that no part of
  // one is left in it.
  std::string describe(const Error& error) const {
    return quote(disguise_.reveal(error.what()).text, kMaxMessageBytes);
  }

  MarkerDisguise disguise_;
  jinja::Block program_;
  std::optional<jinja::Block> tool_program_;
  bool takes_content_parts_;
  Json defaults_ = {{"tools", nullptr}, {"documents", nullptr}, {"add_generation_prompt", false}};
};

}  // namespace

std::unique_ptr<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder,
                                                 const std::optional<std::string>& source,
                                                 std::vector<std::string> markers) {
  TemplateFiles files = read_template_files(folder);
  if (source) {
    // As in transformers, it may also be the name of one of the checkpoint's templates.
    const auto named = files.templates.find(*source);
    files.templates = {{"default", named != files.templates.end()
                                       ? named->second
                                       : TemplateSource{*source, "--chat-template"}}};
  }
  if (files.templates.empty()) return nullptr;
  if (!files.templates.contains("default")) {
    const auto& [name, first] = *files.templates.begin();
    throw LoadError(
        "{} names its chat templates, such as {}, but none is \"default\"; give one "
        "with --chat-template",
        first.origin, quote(name));
  }
  return std::make_unique<JinjaChatTemplate>(files, std::move(markers));
}

}  // namespace foveal
