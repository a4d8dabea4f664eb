#include "chat/output/parsers/call_grammar.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

constexpr std::string_view kAnyObject = R"({"type":"object","additionalProperties":true})";

/// The text around a call's name and arguments.
struct CallMarkup {
  std::string_view trigger;  // How a call starts.
  std::string_view before_name;
  std::string_view after_name;
  std::string_view end;
  std::string_view separator;
  std::string_view style;  // Of the arguments, by xgrammar's name.
};

CallMarkup markup_of(CallFormat format) {
  switch (format) {
    case CallFormat::kHermes:
      return {marker::kCall, "\n{\"name\": ", ", \"arguments\": ", "}\n</tool_call>", "\n", "json"};
    case CallFormat::kLlamaJson:
      return {"{\"name\": ", "", ", \"parameters\": ", "}", "; ", "json"};
    case CallFormat::kPythonic:  // Python's `**` lets the arguments be JSON, which a schema holds.
      return {"[", "", "(**", ")]", "\n", "json"};
    case CallFormat::kGemma:
      return {marker::kGemmaCall, "call:", "", marker::kGemmaCallEnd, "", "gemma4"};
    case CallFormat::kGlmXml:
      return {marker::kCall, "", "\n", marker::kCallEnd, "\n", "glm45_xml"};
    default:
      return {marker::kCall, "\n<function=", ">\n", "\n</function>\n</tool_call>",
              "\n",          "qwen_xml"};
  }
}

/// Allows one white-space character at a time: models write arguments on one line, and a weak one
/// could otherwise generate white space until `max_tokens`.
std::string arguments_format(std::string_view schema, std::string_view style) {
  return fmt::format(
      R"({{"type":"json_schema","json_schema":{},"style":"{}","max_whitespace_cnt":1}})", schema,
      style);
}

std::string answer_format(const GrammarSpec& spec) {
  const bool has_schema = spec.kind == GrammarSpec::Kind::kJsonSchema;
  std::optional<std::string> whitespace = spec.whitespace_pattern;
  if (!whitespace && spec.disable_any_whitespace) whitespace = "";
  return fmt::format(R"({{"type":"json_schema","json_schema":{}{}}})",
                     has_schema ? std::string_view(spec.text) : kAnyObject,
                     whitespace ? R"(,"whitespace_pattern":)" + json_quoted(*whitespace) : "");
}

std::string call_tag(const CallMarkup& markup, const CallGrammar::Function& function) {
  const bool is_quoted = markup.after_name.starts_with(',');  // The name is a member of an object.
  const std::string name = is_quoted ? json_quoted(function.name) : function.name;
  const std::string begin =
      fmt::format("{}{}{}{}", markup.trigger, markup.before_name, name, markup.after_name);
  return fmt::format(
      R"({{"type":"tag","begin":{},"content":{},"end":{}}})", json_quoted(begin),
      arguments_format(function.schema ? *function.schema : kAnyObject, markup.style),
      json_quoted(markup.end));
}

}  // namespace

bool describes_json(const GrammarSpec& spec) {
  return spec.kind == GrammarSpec::Kind::kJsonSchema || spec.kind == GrammarSpec::Kind::kJsonObject;
}

GrammarSpec CallGrammar::spec() const {
  const CallMarkup markup = markup_of(format);
  std::vector<std::string> tags;
  tags.reserve(functions.size());
  for (const Function& function : functions) tags.push_back(call_tag(markup, function));

  // A bracket alone is ordinary text, so a pythonic call is known only by its name.
  std::vector<std::string> triggers = {json_quoted(markup.trigger)};
  if (format == CallFormat::kPythonic) {
    triggers.clear();
    for (const Function& function : functions) {
      triggers.push_back(json_quoted(fmt::format("[{}(", function.name)));
    }
  }
  const std::string layout =
      free_text
          ? fmt::format(R"("type":"triggered_tags","triggers":[{}])", fmt::join(triggers, ","))
          : fmt::format(R"("type":"tags_with_separator","separator":{},"at_least_one":true)",
                        json_quoted(markup.separator));
  std::string answer = fmt::format(R"({{{},"stop_after_first":{},"tags":[{}]}})", layout, !parallel,
                                   fmt::join(tags, ","));
  if (alternative) {
    answer =
        fmt::format(R"({{"type":"or","elements":[{},{}]}})", answer, answer_format(*alternative));
  }
  if (!free_text) {  // A model leaves a blank line after its reasoning.
    constexpr std::string_view kLineBreak =
        R"({"type":"optional","content":{"type":"const_string","value":"\n"}})";
    answer = fmt::format(R"({{"type":"sequence","elements":[{0},{0},{1}]}})", kLineBreak, answer);
  }
  return {.kind = GrammarSpec::Kind::kStructuralTag,
          .text = fmt::format(R"({{"type":"structural_tag","format":{}}})", answer)};
}

}  // namespace foveal
