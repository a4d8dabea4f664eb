#include "chat/output/reply_parser.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "base/random.h"
#include "chat/json_parser.h"
#include "chat/output/json_text.h"

namespace foveal {
namespace {

constexpr const char* kDeclaredTools = R"({"tools": [
  {"function": {"name": "g"}},
  {"function": {"name": "f", "parameters": {
    "$defs": {"Size": {"type": "integer"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}},
    "properties": {
      "s": {"type": "string"}, "n": {"type": "number"}, "b": {"type": "boolean"},
      "list": {"type": "array"}, "any": {}, "unit": {"enum": ["c", "1"]},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "either": {"type": ["integer", "string"]},
      "size": {"$ref": "#/$defs/Size"}, "loop": {"$ref": "#/$defs/Loop"}}}}}]})";

ReplySyntax syntax_for(std::optional<CallFormat> calls, bool reasoning = false) {
  static const auto body = parse_json_object(kDeclaredTools, "");
  return {.reasoning = reasoning,
          .call_ends_reasoning = reasoning && calls && calls != CallFormat::kLlamaJson,
          .calls = calls,
          .tools = ToolSignatures(parse_tools(Field(*body, "")["tools"]))};
}

struct Parsed {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_whole_calls = !calls.empty();

  bool operator==(const Parsed&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Parsed& parsed) {
    out << quote(parsed.reasoning) << ' ' << quote(parsed.text) << ' ' << parsed.has_whole_calls;
    for (const auto& [name, arguments] : parsed.calls) out << ' ' << name << ':' << arguments;
    return out;
  }
};

Parsed parse_pieces(const ReplySyntax& syntax, const std::vector<std::string>& pieces,
                    ReasoningStart start, bool cut) {
  ReplyParser parser(syntax, start);
  ChoiceDelta sum;
  const auto take = [&] {
    ChoiceDelta delta;
    parser.take(delta);
    size_t calls = sum.tool_calls.size();
    for (const ToolCall& piece : delta.tool_calls) {
      EXPECT_EQ(piece.id.empty(), piece.name.empty());
      calls += piece.id.empty() ? 0 : 1;
      EXPECT_EQ(piece.index + 1, calls);
    }
    sum.append(std::move(delta));
  };
  for (const std::string& piece : pieces) {
    parser.push(piece);
    take();
  }
  parser.finish(cut);
  take();
  Parsed parsed{sum.reasoning, sum.text, {}, parser.has_whole_calls()};
  for (const ToolCall& call : sum.tool_calls) parsed.calls.emplace_back(call.name, call.arguments);
  return parsed;
}

Parsed parse_whole(const ReplySyntax& syntax, const std::string& text,
                   ReasoningStart start = ReasoningStart::kUnopened, bool cut = false) {
  return parse_pieces(syntax, {text}, start, cut);
}

Parsed parse_cut(const ReplySyntax& syntax, const std::string& text) {
  return parse_whole(syntax, text, ReasoningStart::kUnopened, true);
}

/// What can be sent of `text` before more is known.
ChoiceDelta settled_part(const ReplySyntax& syntax, const std::string& text) {
  ReplyParser parser(syntax, ReasoningStart::kUnopened);
  parser.push(text);
  ChoiceDelta delta;
  parser.take(delta);
  return delta;
}

TEST(Reasoning, StartsWhereThePromptLeftIt) {
  const ReplySyntax syntax = syntax_for(std::nullopt, true);
  using enum ReasoningStart;
  EXPECT_EQ(parse_whole(syntax, "\n<think>\na\n\nb\n</think>\n\n  c\n"),
            (Parsed{"a\n\nb", "  c\n"}));
  EXPECT_EQ(parse_whole(syntax, " a <think>b</think>"), (Parsed{"", " a <think>b</think>"}));
  EXPECT_EQ(parse_whole(syntax, " <thin"), (Parsed{"", " <thin"}));
  EXPECT_EQ(parse_whole(syntax, "a</think>b", kOpen), (Parsed{"a", "b"}));
  EXPECT_EQ(parse_whole(syntax, "<think>a </thi", kOpen), (Parsed{"a </thi", ""}));
  EXPECT_EQ(parse_whole(syntax, "<think>a</think>", kClosed), (Parsed{"", "<think>a</think>"}));
}

TEST(Reasoning, AStrayClosingTagIsDroppedUnlessAGrammarWroteIt) {
  ReplySyntax syntax = syntax_for(std::nullopt, true);
  const std::string text = "<think>a</think>\n</think>\nb</think>c";
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "bc"}));
  syntax.verbatim_answer = true;
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "</think>\nb</think>c"}));
}

TEST(Reasoning, ACallEndsItOnlyWhereCallsAreRead) {
  const std::string text = R"(<think>a <tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(parse_whole(syntax_for(CallFormat::kHermes, true), text),
            (Parsed{"a", "", {{"g", "{}"}}}));
  EXPECT_EQ(parse_whole(syntax_for(std::nullopt, true), text), (Parsed{text.substr(7), ""}));
}

TEST(Reasoning, GlmsAnswerIsUnwrapped) {
  ReplySyntax syntax = syntax_for(std::nullopt, true);
  const std::string text = "<think>a</think>\n<answer>b <answer></answer>";
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "<answer>b <answer></answer>"}));
  syntax.answer_tags = true;
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "b <answer>"}));
  EXPECT_EQ(parse_whole(syntax, "<think>a</think>b</answer>"), (Parsed{"a", "b</answer>"}));
}

TEST(HermesCalls, AreSetApartFromTheText) {
  ReplySyntax syntax = syntax_for(CallFormat::kHermes);
  const std::string arguments = R"({"s": "}\"</tool_call>\\", "list": [{}, "]"]})";
  const std::string text =
      "Let me see.\n<tool_call>\n{\"name\": \"f\", \"arguments\": " + arguments +
      "}\n</tool_call>\n<tool_call>{\"name\":\"other\"}\n";
  EXPECT_EQ(parse_whole(syntax, text),
            (Parsed{"", "Let me see.", {{"f", arguments}, {"other", "{}"}}}));
  syntax.parallel_calls = false;
  EXPECT_EQ(parse_whole(syntax, text + "Done"),
            (Parsed{"", "Let me see.\nDone", {{"f", arguments}}}));
}

TEST(HermesCalls, CommonSlipsAreTolerated) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes);
  const std::pair<std::string, std::string> cases[] = {
      {R"({"arguments": {"n": 1}, "id": 7, "name": "\u0066"})", R"({"n": 1})"},
      {R"({"name": "f", "arguments": "{\"n\": 1}"})", R"({"n": 1})"},
      {R"({"name": "f", "parameters": {"n": 1},})", R"({"n": 1})"},
      {R"({"name": "f", "arguments": {"n": 1})", R"({"n": 1})"},
      {R"({"name": "f", "arguments": null})", "{}"},
      {"{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}}", R"({"s": "a\nb"})"}};
  for (const auto& [call, arguments] : cases) {
    EXPECT_EQ(parse_whole(syntax, "<tool_call>" + call + "</tool_call>"),
              (Parsed{"", "", {{"f", arguments}}}));
  }
}

TEST(HermesCalls, WhatGoesWrongBeforeItsArgumentsIsText) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes);
  for (const std::string text :
       {"Use <tool_call> and </tool_call>. ", "<tool_call>{'name': 'f'}</tool_call>", "a <tool_",
        R"(<tool_call>{"name": 3}</tool_call>)", R"(<tool_call>{"arguments": {}}</tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": 3}</tool_call>)", R"(<tool_call> {"name": "f)"}) {
    EXPECT_EQ(parse_whole(syntax, text), (Parsed{"", text}));
  }
}

TEST(HermesCalls, ArgumentsStreamAndACutCallIsNotWhole) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes);
  const std::string text = R"(<tool_call>{"name": "f", "arguments": {"s": "ab)";
  EXPECT_EQ(settled_part(syntax, text).tool_calls.at(0).arguments, R"({"s": "ab)");
  EXPECT_EQ(parse_cut(syntax, text), (Parsed{"", "", {{"f", R"({"s": "ab)"}}, false}));
}

TEST(LlamaCalls, AreBareObjectsThatNameATool) {
  const ReplySyntax syntax = syntax_for(CallFormat::kLlamaJson);
  const std::string call = R"({"name": "f", "parameters": {"n": 1}})";
  const std::pair<std::string, std::string> parsed = {"f", R"({"n": 1})"};
  EXPECT_EQ(parse_whole(syntax, "\n" + call + "; " + call), (Parsed{"", "", {parsed, parsed}}));
  EXPECT_EQ(parse_whole(syntax, "So: <|python_tag|>" + call), (Parsed{"", "So:", {parsed}}));
  EXPECT_EQ(parse_whole(syntax, R"({"type": "function", "name": "g"} Yes, so; there.)"),
            (Parsed{"", "Yes, so; there.", {{"g", "{}"}}}));
  for (const std::string& text : std::vector<std::string>{
           R"({"name": "Ann", "parameters": {}})", R"({"name": "f", "age": 3})", "{}", "{ a; b }",
           "{\"steps\": [" + call + "]}", "For example, " + call}) {
    EXPECT_EQ(parse_whole(syntax, text), (Parsed{"", text}));
  }
  EXPECT_EQ(settled_part(syntax, R"({"city": "Os)").text, R"({"city": "Os)");
}

std::string xml_call(const std::string& key, const std::string& value) {
  return "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
         "\n</parameter>\n</function>\n</tool_call>";
}

TEST(XmlCalls, ValuesAreTypedByTheSchema) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  const std::string cases[][3] = {
      {"s", "12", R"("12")"},
      {"s", "", R"("")"},
      {"s", "\n  \"a\\b\"\x01\n", R"("\n  \"a\\b\"\u0001\n")"},
      {"s", "use <parameter=x> or </function>, </tool_call>",
       R"("use <parameter=x> or </function>, </tool_call>")"},
      {"n", " -1.50", "-1.50"},
      {"n", "123456789012345678901234567890", "123456789012345678901234567890"},
      {"n", "many", R"("many")"},
      {"n", "1e999", R"("1e999")"},
      {"n", "1, \"x\": 2", R"("1, \"x\": 2")"},
      {"b", "True", "true"},
      {"b", "0", "false"},
      {"list", R"([1, {"a": null}])", R"([1, {"a": null}])"},
      {"any", "{}", "{}"},
      {"any", "so", R"("so")"},
      {"unit", " 1", R"("1")"},
      {"maybe", "None", "null"},
      {"maybe", "7", R"("7")"},
      {"maybe", "nullable", R"("nullable")"},
      {"either", "7", "7"},
      {"either", "true", R"("true")"},
      {"size", "7", "7"},
      {"loop", "7", "7"},
      {"undeclared", "7", R"("7")"}};
  for (const auto& [key, value, json] : cases) {
    EXPECT_EQ(parse_whole(syntax, xml_call(key, value)),
              (Parsed{"", "", {{"f", fmt::format("{{\"{}\": {}}}", key, json)}}}));
  }
}

TEST(XmlCalls, MissingTagsAreTolerated) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  const std::pair<std::string, std::string> parsed = {"f", R"({"s": "a", "n": 1})"};
  for (const std::string call :
       {"<function=f><parameter=s>a</parameter><parameter=n>1</parameter></function>",
        "<tool_call>\n<function=f>\n<parameter=s>\na\n<parameter=n>\n1\n</function>\n</tool_call>",
        "<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</function></tool_call>",
        "<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</parameter>"}) {
    EXPECT_EQ(parse_whole(syntax, fmt::format("Hm.\n\n{0}\n{0}", call)),
              (Parsed{"", "Hm.", {parsed, parsed}}));
  }
  for (const std::string text : {"<function=unknown>", "<tool_call> no </tool_call>",
                                 "<tool_call>\n<function=f\n</tool_call>", "<tool_call><funct"}) {
    EXPECT_EQ(parse_whole(syntax, text), (Parsed{"", text}));
  }
}

TEST(XmlCalls, StringsStreamAndACutCallIsNotCompleted) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  const std::string text = "<tool_call>\n<function=f>\n<parameter=maybe>\nrm -r /tmp\n";
  const std::string start = R"({"maybe": "rm -r /tmp)";
  EXPECT_EQ(settled_part(syntax, text).tool_calls.at(0).arguments, start);
  EXPECT_EQ(parse_cut(syntax, text), (Parsed{"", "", {{"f", start}}, false}));
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"", "", {{"f", start + "\"}"}}}));
}

TEST(ReplyParser, AnySplitOfTheTextGivesTheSameResult) {
  const std::vector<std::string> fragments = {
      "<think>",
      "</think>",
      "<answer>",
      "</answer>",
      "<tool_call>",
      "</tool_call>",
      "<|python_tag|>",
      "<function=f>",
      "</function>",
      "<parameter=s>",
      "<parameter=n>",
      "<parameter=maybe>",
      "</parameter>",
      "\n",
      " ",
      "{",
      "}",
      "\"",
      "\\",
      ";",
      "<",
      "7",
      "null",
      "word",
      R"({"name": "f", "arguments": {"s": "a}b"}})",
      R"({"parameters": {"n": [1]}, "name": "g"})",
      R"(<tool_call>{"name": "f", "arguments": {"s": "<\""}}</tool_call>)",
      xml_call("s", "a\nb")};
  uint64_t draws = 0;
  const auto below = [&](size_t bound) { return random_bits(5, draws++) % bound; };
  int with_calls = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto format = static_cast<CallFormat>(below(3));
    ReplySyntax syntax = syntax_for(format, below(2) == 0);
    syntax.answer_tags = below(2) == 0;
    syntax.parallel_calls = below(4) > 0;
    std::string text;
    for (size_t count = below(10); count > 0; --count) {
      const std::string& fragment = fragments[below(fragments.size())];
      text += below(6) == 0 ? fragment.substr(0, below(fragment.size())) : fragment;
    }
    std::vector<std::string> pieces;
    for (size_t at = 0; at < text.size(); at += pieces.back().size()) {
      pieces.push_back(text.substr(at, below(trial % 2 == 0 ? 2 : 12)));
    }
    const auto start = static_cast<ReasoningStart>(below(3));
    const bool cut = below(2) == 0;
    const Parsed whole = parse_whole(syntax, text, start, cut);
    ASSERT_EQ(parse_pieces(syntax, pieces, start, cut), whole) << text;

    with_calls += whole.calls.empty() ? 0 : 1;
    if (whole.calls.empty() && !syntax.reasoning && format != CallFormat::kLlamaJson) {
      ASSERT_EQ(whole.text, text);
    }
    if (format != CallFormat::kQwenXml || cut) continue;
    for (const auto& [name, arguments] : whole.calls) ASSERT_TRUE(is_json(arguments)) << text;
  }
  EXPECT_GT(with_calls, 150);
}

// A parser that read its text again at each piece would not finish these.
TEST(ReplyParser, LongOutputsAreReadOnce) {
  const std::string spaces(100'000, ' ');
  const std::string nest = std::string(50'000, '[') + std::string(50'000, ']');
  const auto bytes_of = [](const std::string& text) {
    std::vector<std::string> bytes;
    for (const char byte : text) bytes.emplace_back(1, byte);
    return bytes;
  };
  const std::string text = spaces + "<think>a</think>" + spaces + xml_call("list", nest);
  EXPECT_TRUE(parse_pieces(syntax_for(CallFormat::kQwenXml, true), bytes_of(text),
                           ReasoningStart::kUnopened,
                           false) == (Parsed{"a", "", {{"f", "{\"list\": " + nest + "}"}}}));
}

}  // namespace
}  // namespace foveal
