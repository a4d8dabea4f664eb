// Draws schemas and hostile values. Each value must be allowed by the grammar, in every format, and
// come back whole from the parser.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "chat/output/parsers/call_grammar.h"
#include "chat/output/parsers/json_text.h"
#include "chat/request/json_parser.h"
#include "tests/chat/output/parsed_reply.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {
namespace {

constexpr const char* kHostileFragments[] = {"</parameter>",
                                             "\n</parameter>\n",
                                             "<parameter=",
                                             "\n<parameter=x>\n",
                                             "</function>",
                                             "\n</function>\n",
                                             "<function=f>",
                                             "<tool_call>",
                                             "</arg_value>",
                                             "</arg_value>\n",
                                             "<arg_key>",
                                             "<arg_value>",
                                             "</tool_call>",
                                             "<think>",
                                             "\n</think>\n",
                                             "<|python_tag|>",
                                             "<tool_call|>",
                                             R"(<|"|)",
                                             "\"",
                                             "\\",
                                             "\\n",
                                             "\\u0041",
                                             "'",
                                             "`",
                                             "\n",
                                             "\r\n",
                                             "\t",
                                             " ",
                                             "\x01",
                                             "{",
                                             "}",
                                             "]",
                                             "<",
                                             "\"}}",
                                             "; ",
                                             "word",
                                             "\u00e9",
                                             "\U0001F600"};
constexpr const char* kLookAlikes[] = {
    "1",    "-0",    "007",  "1e5",  "1.50",
    "null", "None",  "true", "True", "[1]",
    "{}",   "\"a\"", " 1",   "",     "123456789012345678901234567890"};
constexpr const char* kIntegers[] = {"0", "-7", "9007199254740993",
                                     "123456789012345678901234567890"};
constexpr const char* kFractions[] = {"1.50", "1e5", "-2.5E-3", "0.1000000000000000000001",
                                      "1e999"};

struct Argument {
  std::string schema;
  std::string json;
  std::string bare;  // As Qwen's XML has it.
  std::string gemma;
};

class ArgumentSource {
 public:
  size_t below(size_t bound) { return random_bits(12, draws_++) % bound; }

  Argument draw() {
    if (below(3) > 0) return draw_string();
    const auto other = [](std::string schema, const std::string& json,
                          const std::string& gemma = "") {
      return Argument{std::move(schema), json, json, gemma.empty() ? json : gemma};
    };
    switch (below(7)) {
      case 0:
        return other(R"({"type": ["string", "integer"]})", pick(kIntegers));
      case 1:
        return other(R"({"type": "number"})", pick(kFractions));
      case 2:
        return other(R"({"anyOf": [{"$ref": "#/$defs/Text"}, {"type": "null"}]})", "null");
      case 3:
        return other(R"({"enum": ["1", 2, "true", false]})", below(2) == 0 ? "2" : "false");
      case 4:
        return other(R"({"type": "integer"})", pick(kIntegers));
      case 5: {
        const Argument item = draw();
        return other(fmt::format(R"({{"type": "array", "items": {}}})", item.schema),
                     fmt::format("[{0}, {0}]", item.json), fmt::format("[{0},{0}]", item.gemma));
      }
      default: {
        const Argument member = draw();
        return other(object_schema({member}), object_json({member}), object_gemma({member}));
      }
    }
  }

  static std::string object_schema(const std::vector<Argument>& members, const char* more = "") {
    std::vector<std::string> properties;
    std::vector<std::string> names;
    for (const Argument& member : members) {
      names.push_back(fmt::format(R"("p{}")", names.size()));
      properties.push_back(names.back() + ": " + member.schema);
    }
    return fmt::format(R"({{"type": "object", "properties": {{{}}}, "required": [{}]{}}})",
                       fmt::join(properties, ", "), fmt::join(names, ", "), more);
  }

  static std::string object_json(const std::vector<Argument>& members) {
    std::string json = "{";
    for (size_t i = 0; i < members.size(); ++i) {
      json += fmt::format(R"({}"p{}": {})", i == 0 ? "" : ", ", i, members[i].json);
    }
    return json + "}";
  }

  static std::string object_gemma(const std::vector<Argument>& members) {
    std::string text = "{";
    for (size_t i = 0; i < members.size(); ++i) {
      text += fmt::format("{}p{}:{}", i == 0 ? "" : ",", i, members[i].gemma);
    }
    return text + "}";
  }

 private:
  std::string pick(std::span<const char* const> choices) { return choices[below(choices.size())]; }

  /// The XML formats have no escapes, so no value can hold the markup that ends one, or a call's
  /// start right after closing tags.
  static bool is_writable(const std::string& text) {
    const std::string framed = "\n" + text + "\n";
    std::string tags = text;
    std::erase_if(tags, is_white_space);
    return framed.find("\n</parameter>\n<parameter=") == std::string::npos &&
           framed.find("\n</parameter>\n</function>\n</tool_call>") == std::string::npos &&
           tags.find("><tool_call><function=") == std::string::npos &&
           tags.find("</arg_value><arg_key>") == std::string::npos &&
           tags.find("</arg_value></tool_call>") == std::string::npos;
  }

  std::string draw_text() {
    if (below(3) == 0) return pick(kLookAlikes);
    std::string text;
    for (size_t count = 1 + below(5); count > 0; --count) text += pick(kHostileFragments);
    return is_writable(text) ? text : draw_text();
  }

  /// No schema here allows what the text would be as another type.
  Argument draw_string() {
    const std::string text = draw_text();
    const std::string json = json_quoted(text);
    const auto length =
        std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    const std::string schemas[] = {
        R"({"type": "string"})",
        R"({"$ref": "#/$defs/Text"})",
        fmt::format(R"({{"type": "string", "maxLength": {}}})", length + 2000 * below(2)),
        fmt::format(R"({{"type": "string", "minLength": {0}, "maxLength": {0}}})", length),
        R"({"type": "string", "pattern": "^[\\s\\S]*$"})",
        fmt::format(R"({{"const": {}}})", json),
        fmt::format(R"({{"enum": [2, {}, false, null]}})", json),
        fmt::format(R"({{"oneOf": [{{"const": {}}}, {{"const": 2}}]}})", json),
        R"({"anyOf": [{"type": "integer", "minimum": 2, "maximum": 9}, {"type": "string"}]})",
        R"({"type": ["array", "string"], "items": {"type": "boolean"}})"};
    return {schemas[below(std::size(schemas))], json, text,
            fmt::format("{0}{1}{0}", marker::kGemmaQuote, text)};
  }

  uint64_t draws_ = 0;
};

std::string written_call(CallFormat format, const std::vector<Argument>& arguments) {
  const std::string json = ArgumentSource::object_json(arguments);
  if (format == CallFormat::kLlamaJson) return R"({"name": "f", "parameters": )" + json + "}";
  if (format == CallFormat::kPythonic) return "[f(**" + json + ")]";
  if (format == CallFormat::kGemma) {
    return "<|tool_call>call:f" + ArgumentSource::object_gemma(arguments) + "<tool_call|>";
  }
  if (format == CallFormat::kHermes) {
    return "<tool_call>\n{\"name\": \"f\", \"arguments\": " + json + "}\n</tool_call>";
  }
  if (format == CallFormat::kGlmXml) {
    std::string call = "<tool_call>f\n";
    for (size_t i = 0; i < arguments.size(); ++i) {
      call +=
          fmt::format("<arg_key>p{}</arg_key>\n<arg_value>{}</arg_value>\n", i, arguments[i].bare);
    }
    return call + "</tool_call>";
  }
  std::string call = "<tool_call>\n<function=f>\n";
  for (size_t i = 0; i < arguments.size(); ++i) {
    call += fmt::format("<parameter=p{}>\n{}\n</parameter>\n", i, arguments[i].bare);
  }
  return call + "</function>\n</tool_call>";
}

/// Token b is the byte b.
Tokenizer make_byte_tokenizer() {
  std::string vocab = R"("<end>": 256)";
  for (int byte = 0; byte < 256; ++byte) vocab += fmt::format(R"(, "<0x{0:02X}>": {0})", byte);
  std::string folder = testing::TempDir() + "round-trip-XXXXXX";
  FOVEAL_CHECK(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/tokenizer.json") << fmt::format(
      R"({{"model": {{"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {{{}}}}},
          "decoder": {{"type": "Sequence", "decoders": [{{"type": "ByteFallback"}}, {{"type": "Fuse"}}]}},
          "added_tokens": [{{"id": 256, "content": "<end>", "special": true}}]}})",
      vocab);
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { std::filesystem::remove_all(folder); });
  return Tokenizer(folder);
}

class RoundTrip : public testing::Test {
 protected:
  static constexpr TokenId kEndToken = 256;

  void draw_case() {
    arguments_.resize(1 + source_.below(3));
    for (Argument& argument : arguments_) argument = source_.draw();
    schema_ =
        ArgumentSource::object_schema(arguments_, R"(, "$defs": {"Text": {"type": "string"}})");
    json_ = ArgumentSource::object_json(arguments_);
  }

  ReplySyntax syntax_with(CallFormat format) const {
    const auto body = parse_json_object(
        fmt::format(R"({{"tools": [{{"function": {{"name": "f", "parameters": {}}}}}]}})", schema_),
        "");
    return {.reasoning = true,
            .call_ends_reasoning = call_tag_of(format) == "<tool_call>",
            .calls = format,
            .tools = ToolSignatures(parse_tools(Field(*body, "")["tools"]))};
  }

  testing::AssertionResult is_allowed(const GrammarSpec& spec, const std::string& text) const {
    const auto grammar = compiler_->compile(spec);
    const auto matcher = grammar->start();
    std::vector<uint32_t> mask(kEndToken / 32 + 1);
    for (size_t i = 0; i < text.size(); ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      matcher->fill(mask);
      if ((mask[byte / 32] >> (byte % 32) & 1) == 0 || !matcher->accept(byte)) {
        return testing::AssertionFailure() << "the last byte is refused: " << text.substr(0, i + 1);
      }
    }
    return testing::AssertionResult(matcher->is_complete()) << text;
  }

  /// Whole, and a byte at a time.
  static void expect_parsed(const ReplySyntax& syntax, bool held, const std::string& answer,
                            const Parsed& expected) {
    const std::string text = "<think>\nHm.\n</think>\n\n" + answer;
    const ReplyReading reading = {.calls_are_held = held, .first_closer_ends = held};
    EXPECT_EQ(parse_pieces(syntax, {text}, reading, false), expected) << answer;
    EXPECT_EQ(parse_pieces(syntax, bytes_of(text), reading, false), expected) << answer;
  }

  static constexpr CallFormat kFormats[] = {CallFormat::kHermes,  CallFormat::kLlamaJson,
                                            CallFormat::kQwenXml, CallFormat::kPythonic,
                                            CallFormat::kGemma,   CallFormat::kGlmXml};

  ArgumentSource source_;
  std::vector<Argument> arguments_;
  std::string schema_;
  std::string json_;
  Tokenizer tokenizer_ = make_byte_tokenizer();
  std::unique_ptr<GrammarCompiler> compiler_ =
      GrammarCompiler::create(tokenizer_, kEndToken + 1, {&kEndToken, 1});
};

TEST_F(RoundTrip, FreeCallsComeBackWhole) {
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
    draw_case();
    SCOPED_TRACE(schema_);
    for (const CallFormat format : kFormats) {
      expect_parsed(syntax_with(format), false,
                    fmt::format("{0}\n{0}\nDone.", written_call(format, arguments_)),
                    {"Hm.", "Done.", {{"f", json_}, {"f", json_}}});
    }
  }
}

TEST_F(RoundTrip, HeldCallsAreAllowedAndComeBackWhole) {
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    draw_case();
    SCOPED_TRACE(schema_);
    for (const CallFormat format : kFormats) {
      const std::string call = written_call(format, arguments_);
      const bool is_forced = source_.below(2) == 0;
      for (const auto& schema : {std::optional(schema_), std::optional<std::string>()}) {
        const CallGrammar grammar = {
            .format = format, .functions = {{"f", schema}}, .free_text = !is_forced};
        EXPECT_TRUE(is_allowed(grammar.spec(), call)) << (schema ? "strict" : "not strict");
      }
      expect_parsed(syntax_with(format), true, call, {"Hm.", "", {{"f", json_}}});
    }
  }
}

TEST_F(RoundTrip, AResponseFormatIsAllowedAndComesBackWhole) {
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    draw_case();
    SCOPED_TRACE(schema_);
    EXPECT_TRUE(is_allowed({.kind = GrammarSpec::Kind::kJsonSchema, .text = schema_}, json_));
    for (const CallFormat format : kFormats) {  // Beside tools, which it must not seem to call.
      ReplySyntax syntax = syntax_with(format);
      syntax.verbatim_answer = true;
      expect_parsed(syntax, true, json_, {"Hm.", json_});
    }
  }
}

}  // namespace
}  // namespace foveal
