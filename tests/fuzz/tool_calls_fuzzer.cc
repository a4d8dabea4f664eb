// An input is what a model wrote, after two bytes that choose the parser's settings.

#include <nlohmann/json.hpp>
#include <vector>

#include "base/utf8.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/reply_parser.h"
#include "chat/request/json_parser.h"
#include "tests/fuzz/harness.h"
#include "text/tokenizer/text_stream.h"

namespace foveal::fuzz {
namespace {

constexpr const char* kTools = R"({"tools": [
  {"function": {"name": "g"}},
  {"function": {"name": "f", "parameters": {"properties": {
    "s": {"type": "string"}, "n": {"type": "number"}, "i": {"type": "integer"},
    "b": {"type": "boolean"}, "l": {"type": "array"}, "o": {"type": "object"}, "a": {},
    "e": {"enum": ["c", "1", 2]}, "m": {"type": ["string", "null"]},
    "u": {"type": ["integer", "boolean", "array", "string"]}}}}}]})";

struct Settings {
  ReplySyntax syntax;
  ReplyReading reading;
  bool cut;
};

Settings read_settings(uint8_t kinds, uint8_t flags) {
  static const auto body = parse_json_object(kTools, "");
  static const ToolSignatures tools(parse_tools(Field(*body, "")["tools"]));
  const auto flag = [&](int bit) { return (flags >> bit & 1) != 0; };
  const int calls = kinds % 7;
  const auto format = static_cast<CallFormat>(calls);
  const bool has_tag = !call_tag_of(format).empty();
  return {.syntax = {.reasoning = flag(0),
                     .call_ends_reasoning = flag(0) && flag(1) && has_tag,
                     .answer_tags = flag(0) && flag(2),
                     .verbatim_answer = flag(3),
                     .calls = calls == 6 ? std::nullopt : std::optional(format),
                     .parallel_calls = !flag(4),
                     .tools = tools,
                     .thinking = format == CallFormat::kGemma ? marker::kGemmaThinking
                                                              : marker::ThinkingTags()},
          .reading = {.start = static_cast<ReasoningStart>(kinds / 7 % 3),
                      .calls_are_held = flag(6),
                      .first_closer_ends = flag(7)},
          .cut = flag(5)};
}

struct Outcome {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_whole_calls = false;

  bool operator==(const Outcome&) const = default;

  /// Each delta is sent as JSON by itself.
  void take_from(ReplyParser& parser) {
    ChoiceDelta delta;
    parser.take(delta);
    FOVEAL_CHECK(is_utf8(delta.reasoning) && is_utf8(delta.text));
    reasoning += delta.reasoning;
    text += delta.text;
    for (const ToolCall& piece : delta.tool_calls) {
      FOVEAL_CHECK(is_utf8(piece.name) && is_utf8(piece.arguments));
      FOVEAL_CHECK(piece.id.empty() == piece.name.empty());
      if (!piece.id.empty()) calls.emplace_back(piece.name, "");
      FOVEAL_CHECK(piece.index + 1 == std::ssize(calls));
      calls.back().second += piece.arguments;
    }
    has_whole_calls = parser.has_whole_calls();
  }
};

Outcome parse(const Settings& settings, std::string_view text, bool by_character) {
  ReplyParser parser(settings.syntax, settings.reading);
  Outcome outcome;
  while (!text.empty()) {
    const size_t size = by_character ? utf8::first_character(text).size : text.size();
    parser.push(text.substr(0, size));
    text.remove_prefix(size);
    outcome.take_from(parser);
  }
  parser.finish(settings.cut);
  outcome.take_from(parser);
  return outcome;
}

/// A call that is written properly comes through unchanged, whatever its strings hold.
void test_as_argument(const ReplySyntax& syntax, std::string_view text) {
  const std::string arguments = fmt::format(R"({{"s": {}}})", json_quoted(text));
  const Outcome expected = {"", "", {{"f", arguments}}, true};
  const std::string call = fmt::format(R"(<tool_call>{{"name": "f", "arguments": {}}})", arguments);
  const Settings hermes = {.syntax = {.calls = CallFormat::kHermes, .tools = syntax.tools}};
  FOVEAL_CHECK(is_json(arguments));
  FOVEAL_CHECK(parse(hermes, call, false) == expected);

  const Settings pythonic = {.syntax = {.calls = CallFormat::kPythonic, .tools = syntax.tools}};
  FOVEAL_CHECK(parse(pythonic, fmt::format("[f(s={})]", json_quoted(text)), false) == expected);
  FOVEAL_CHECK(parse(pythonic, fmt::format("[f(**{})]", arguments), false) == expected);

  if (text.find(marker::kGemmaQuote) == text.npos) {
    const std::string gemma =
        fmt::format("<|tool_call>call:f{{s:{0}{1}{0}}}<tool_call|>", marker::kGemmaQuote, text);
    FOVEAL_CHECK(parse({.syntax = {.calls = CallFormat::kGemma}}, gemma, false) == expected);
  }
  const std::string glm_call = fmt::format(
      "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>{}</arg_value>\n</tool_call>", text);
  const Settings glm = {.syntax = {.calls = CallFormat::kGlmXml, .tools = syntax.tools}};
  FOVEAL_CHECK(text.find("</arg_value>") != text.npos || parse(glm, glm_call, false) == expected);

  const std::string value = fmt::format("\n{}\n", text);
  const auto holds = [&](const char* part) { return value.find(part) != std::string::npos; };
  const std::string xml = fmt::format(
      "<tool_call>\n<function=f>\n<parameter=s>{}</parameter>\n</function>\n</tool_call>", value);
  Settings qwen = {.syntax = {.calls = CallFormat::kQwenXml, .tools = syntax.tools}};
  if (holds("\n</parameter>\n<parameter=") || holds("\n</parameter>\n</function>\n</tool_call>")) {
    return;
  }
  // Without a grammar, a tag that opens a parameter or a call may follow a value's sloppy end.
  if (!holds("<parameter=") && !holds("<function=")) {
    FOVEAL_CHECK(parse(qwen, xml, false) == expected);
  }
  qwen.reading.calls_are_held = true;
  FOVEAL_CHECK(parse(qwen, xml, false) == expected);
}

/// Read for its stop strings alone, an output stays as it was written.
void test_as_unparsed(Settings settings, std::string_view text) {
  settings.syntax = {.reasoning = true, .thinking = settings.syntax.thinking};
  settings.reading.reasoning = ReplyReading::Reasoning::kInText;
  FOVEAL_CHECK(parse(settings, text, true) == Outcome{.text = std::string(text)});
}

/// The library is stricter only about the size of numbers and about surrogates.
void test_as_json(std::string_view text) {
  const ClosedJson closed = close_json(text);
  FOVEAL_CHECK(closed.json.empty() || is_json(closed.json));
  if (text.starts_with('\xEF') || text.find('\0') != text.npos) return;  // It passes over these.
  if (Json::accept(text)) {
    FOVEAL_CHECK(is_json(text));
  } else if (text.size() < 300 && text.find_first_of("eEdD") == text.npos) {
    FOVEAL_CHECK(!is_json(text));
  }
}

}  // namespace

void test_input(std::string_view input) {
  if (input.size() < 2) return;
  const Settings settings = read_settings(input[0], input[1]);
  const ReplySyntax& syntax = settings.syntax;
  const std::string text = to_valid_utf8(input.substr(2));
  const Outcome whole = parse(settings, text, false);
  FOVEAL_CHECK(parse(settings, text, true) == whole);
  FOVEAL_CHECK(syntax.parallel_calls || settings.reading.calls_are_held || whole.calls.size() <= 1);

  // Nothing is lost of a reply that has no call.
  if (!syntax.reasoning && whole.calls.empty()) {
    FOVEAL_CHECK(whole.text == text);
  }
  // In these formats the JSON is ours, not the model's.
  if (((syntax.calls == CallFormat::kQwenXml || syntax.calls == CallFormat::kGemma ||
        syntax.calls == CallFormat::kGlmXml) &&
       whole.has_whole_calls) ||
      syntax.calls == CallFormat::kPythonic) {
    for (const auto& [name, arguments] : whole.calls) FOVEAL_CHECK(is_json(arguments));
  }
  if (choice(input, 0, 4) != 0) return;
  test_as_argument(syntax, text);
  test_as_unparsed(settings, text);
  test_as_json(text);
}

}  // namespace foveal::fuzz
