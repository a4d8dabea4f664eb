#include "chat/output/parsers/reply_parser.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "base/random.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/output/parsers/json_text.h"
#include "chat/request/json_parser.h"
#include "tests/chat/output/parsed_reply.h"

namespace foveal {
namespace {

constexpr const char* kDeclaredTools = R"({"tools": [
  {"function": {"name": "g"}},
  {"function": {"name": "open", "parameters": {"additionalProperties": {"type": "integer"}}}},
  {"function": {"name": "union", "parameters": {"anyOf": [
    {"properties": {"a": {"type": "boolean"}}}, {"properties": {"b": {"type": "integer"}}}]}}},
  {"function": {"name": "f", "parameters": {
    "$defs": {"Size": {"type": "integer"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}},
    "properties": {
      "s": {"type": "string"}, "n": {"type": "number"}, "b": {"type": "boolean"},
      "list": {"type": "array"}, "any": {}, "unit": {"enum": ["c", "1"]},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "either": {"type": ["integer", "string"]},
      "mixed": {"enum": ["1", 2, "None", null, " a ", "2.0"]}, "pattern": {"pattern": "^ .$"},
      "large": {"oneOf": [{"type": "integer", "minimum": 10}, {"const": "5"}, {"maxLength": 1}]},
      "sizes": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Size"}}, {"type": "string"}]},
      "narrowed": {"allOf": [{"type": ["integer", "string"]}, {"type": "string"}]},
      "size": {"$ref": "#/$defs/Size"}, "loop": {"$ref": "#/$defs/Loop"}}}}}]})";

ReplySyntax syntax_for(std::optional<CallFormat> calls, bool reasoning = false) {
  static const auto body = parse_json_object(kDeclaredTools, "");
  return {.reasoning = reasoning,
          .call_ends_reasoning = reasoning && calls && calls != CallFormat::kLlamaJson,
          .calls = calls,
          .tools = ToolSignatures(parse_tools(Field(*body, "")["tools"]))};
}

Parsed parse_whole(const ReplySyntax& syntax, const std::string& text,
                   ReasoningStart start = ReasoningStart::kUnopened, bool cut = false) {
  return parse_pieces(syntax, {text}, {.start = start}, cut);
}

Parsed parse_cut(const ReplySyntax& syntax, const std::string& text) {
  return parse_whole(syntax, text, ReasoningStart::kUnopened, true);
}

/// What can be sent of `text` before more is known.
ChoiceDelta settled_part(const ReplySyntax& syntax, const std::string& text) {
  ReplyParser parser(syntax, {});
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

TEST(Reasoning, ARepeatedClosingTagIsDroppedUnlessAGrammarWroteIt) {
  ReplySyntax syntax = syntax_for(std::nullopt, true);
  const std::string text = "<think>a</think>\n</think>\nb</think>c";
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "b</think>c"}));
  syntax.verbatim_answer = true;
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "</think>\nb</think>c"}));
}

TEST(Reasoning, ACallEndsItOnlyWhereCallsAreRead) {
  const std::string text = R"(<think>a <tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(parse_whole(syntax_for(CallFormat::kHermes, true), text),
            (Parsed{"a", "", {{"g", "{}"}}}));
  EXPECT_EQ(parse_whole(syntax_for(std::nullopt, true), text), (Parsed{text.substr(7), ""}));
}

TEST(Reasoning, AQuotedTagIsText) {
  const std::string hermes = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
  const std::string xml = "<tool_call>\n<function=g>\n</function>\n</tool_call>";
  for (const CallFormat format : {CallFormat::kHermes, CallFormat::kQwenXml}) {
    const ReplySyntax syntax = syntax_for(format, true);
    const std::string call = format == CallFormat::kHermes ? hermes : xml;
    for (const std::string& text : std::vector<std::string>{
             "The rule wants a <tool_call> block next.", "So:\n<tool_call>\nis how it starts.",
             "It ends with </tool_call>", "It starts with <tool_call>", "Use <function=g> here.",
             "A <think> tag.", "The </think> tag.", "`</think>`, then \"</think>\".",
             "Both: <think>x</think>.", "So:\n```\n</think>\n\n```",
             "So:\n<think>\nx\n</think>\n\ny", "It is </think>",
             "Like `" + call.substr(0, 11) + "{\"name\": \"g\"}`.",
             "For example:\n```\n" + call + "\n```"}) {
      EXPECT_EQ(parse_whole(syntax, fmt::format("<think>\n{0}\n</think>\n\n{0}", text)),
                (Parsed{text, text}));
      EXPECT_EQ(parse_whole(syntax, fmt::format("<think>\n{0}\n</think>\n\n{1}\n{0}", text, call)),
                (Parsed{text, text, {{"g", "{}"}}}));
    }
  }
}

TEST(Reasoning, ACallInItIsADraftUnlessNothingFollows) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes, true);
  const std::string call =
      R"(<tool_call>{"name": "f", "arguments": {"s": "</think>"}}</tool_call>)";
  const Parsed called = {"a", "", {{"f", R"({"s": "</think>"})"}}};
  EXPECT_EQ(parse_whole(syntax, "<think>a\n" + call), called);
  EXPECT_EQ(parse_whole(syntax, "<think>a\n" + call + "\n</think>\n"), called);
  for (const std::string& draft : {call, call + "\nNo.", call.substr(0, 45)}) {
    EXPECT_EQ(parse_whole(syntax, "<think>" + draft + "\n</think>\n\nb"), (Parsed{draft, "b"}));
  }
  EXPECT_EQ(parse_whole(syntax, "<think>" + call + "\n</think>\n\n" + call),
            (Parsed{call, "", called.calls}));
}

TEST(Reasoning, AClosingTagInASentenceEndsItIfNoOtherDoes) {
  const ReplySyntax syntax = syntax_for(std::nullopt, true);
  EXPECT_EQ(parse_whole(syntax, "<think>a </think> b"), (Parsed{"a", " b"}));
  EXPECT_EQ(parse_whole(syntax, "<think>`</think>` a</think> b"), (Parsed{"`</think>` a", " b"}));
  EXPECT_EQ(parse_cut(syntax, "<think>`</think>` a"), (Parsed{"`</think>` a", ""}));
  EXPECT_EQ(settled_part(syntax, "<think>a </think>\n\nb").text, "b");
}

TEST(Reasoning, EndsWhereTheEngineStartsAGrammar) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes, true);
  const auto parse_held = [&](const std::string& text) {
    return parse_pieces(syntax, {text}, {.calls_are_held = true, .first_closer_ends = true}, false);
  };
  const std::string call = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
  EXPECT_EQ(parse_held("<think>a " + call), (Parsed{"a " + call, ""}));
  EXPECT_EQ(parse_held("<think>a\n" + call + "b"), (Parsed{"a", "b", {{"g", "{}"}}}));
  EXPECT_EQ(parse_held("<think>a </think> b\n</think>"), (Parsed{"a", " b\n</think>"}));
}

TEST(Reasoning, GlmsAnswerIsUnwrapped) {
  ReplySyntax syntax = syntax_for(std::nullopt, true);
  const std::string text = "<think>a</think>\n<answer>b <answer></answer>";
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "<answer>b <answer></answer>"}));
  syntax.answer_tags = true;
  EXPECT_EQ(parse_whole(syntax, text), (Parsed{"a", "b <answer>"}));
  EXPECT_EQ(parse_whole(syntax, "<think>a</think><answer><answer>b</answer> c</answer></answer>\n"),
            (Parsed{"a", "<answer>b</answer> c</answer>"}));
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
}

TEST(Calls, WithoutParallelCallsTheAnswerIsOverAfterTheFirst) {
  const std::pair<CallFormat, std::string> cases[] = {
      {CallFormat::kHermes, "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>"},
      {CallFormat::kLlamaJson, R"({"name": "g", "parameters": {}})"},
      {CallFormat::kQwenXml, "<tool_call>\n<function=g>\n</function>\n</tool_call>"}};
  for (const auto& [format, call] : cases) {
    ReplySyntax syntax = syntax_for(format);
    syntax.parallel_calls = false;
    ReplyParser parser(syntax, {});
    for (const std::string& byte : bytes_of(call)) {
      ASSERT_FALSE(parser.has_last_call());
      parser.push(byte);
    }
    EXPECT_TRUE(parser.has_last_call() && parser.has_whole_calls());
  }
}

TEST(HermesCalls, MembersThatACallHasNoPlaceForAreText) {
  const ReplySyntax syntax = syntax_for(CallFormat::kHermes);
  EXPECT_EQ(parse_whole(syntax, R"(<tool_call>{"name": "f", "arguments": {"n": 1}, "s": "a"})"),
            (Parsed{"", R"("s": "a")", {{"f", R"({"n": 1})"}}}));
  const std::string flat = R"(<tool_call>{"name": "f", "s": "a"}</tool_call>)";
  EXPECT_EQ(parse_whole(syntax, flat), (Parsed{"", flat}));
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
           "{\"steps\": [" + call + "]}", "For example, " + call, "<|python_tag|>print(1)",
           "The <|python_tag|> tag", "<|python_tag|> {}"}) {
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
      {"n", "1e999", "1e999"},
      {"n", "007", R"("007")"},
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
      {"either", "007", R"("007")"},
      {"either", "1e5", R"("1e5")"},
      {"either", "1.5", R"("1.5")"},
      {"either", "7 ", R"("7 ")"},
      {"any", R"("so")", R"("\"so\"")"},
      {"list", "[1e999]", "[1e999]"},
      {"unit", R"("c")", R"("c")"},
      {"mixed", "1", R"("1")"},
      {"mixed", "2", "2"},
      {"mixed", "2.0", R"("2.0")"},
      {"mixed", "None", R"("None")"},
      {"mixed", "null", "null"},
      {"mixed", " a ", R"(" a ")"},
      {"pattern", " 1", R"(" 1")"},
      {"large", "5", R"("5")"},
      {"large", "7", R"("7")"},
      {"large", "10", "10"},
      {"sizes", "[1]", "[1]"},
      {"sizes", "[1.5]", R"("[1.5]")"},
      {"narrowed", "7", R"("7")"},
      {"size", "7", "7"},
      {"loop", "7", "7"},
      {"undeclared", "7", R"("7")"}};
  for (const auto& [key, value, json] : cases) {
    EXPECT_EQ(parse_whole(syntax, xml_call(key, value)),
              (Parsed{"", "", {{"f", fmt::format("{{\"{}\": {}}}", key, json)}}}));
  }
}

TEST(XmlCalls, ParametersAreFoundWhereverTheSchemaDeclaresThem) {
  const auto arguments = [](const std::string& name) {
    const std::string call = "<function=" + name + "><parameter=b>7</parameter></function>";
    return parse_whole(syntax_for(CallFormat::kQwenXml), call).calls.at(0).second;
  };
  EXPECT_EQ(arguments("open"), R"({"b": 7})");
  EXPECT_EQ(arguments("union"), R"({"b": 7})");
  EXPECT_EQ(arguments("g"), R"({"b": "7"})");
}

TEST(XmlCalls, ATagInAValueIsMarkupOnlyWhereItFitsTheFormat) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  for (const std::string& value : std::vector<std::string>{
           "<function name=\"f\">\n  <body/>\n</function>\n<more/>", "a\n</parameter>\nb",
           "a\n</parameter>", "</parameter>", "a\n</function>", "a\n</function>\n</tool_call>\nb",
           "a\n<parameter=x>\nb", "a\n<parameter=n>\nb", "a\n<parameter=s>\nb",
           "<parameter=x>1</parameter><parameter=y>2</parameter></function></tool_call>",
           "a\n</parameter>\n</function>\nb", "</function>\n<function=g>",
           "<tool_call>\n<function=g>",
           "Calls look so:\n" + xml_call("x", "1\n</parameter>\n<parameter=y>\n2") + "\nSee?"}) {
    const std::string call = xml_call("s", value + "\n</parameter>\n<parameter=n>\n1");
    const std::pair<std::string, std::string> parsed = {
        "f", fmt::format(R"({{"s": {}, "n": 1}})", json_quoted(value))};
    EXPECT_EQ(parse_whole(syntax, call), (Parsed{"", "", {parsed}}));
    EXPECT_EQ(parse_whole(syntax, fmt::format("{0}\n{0}\nDone", call)),
              (Parsed{"", "Done", {parsed, parsed}}));
  }
}

TEST(XmlCalls, MissingTagsAreTolerated) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  const std::pair<std::string, std::string> parsed = {"f", R"({"s": "a", "n": 1})"};
  for (const std::string call :
       {"<function=f><parameter=s>a</parameter><parameter=n>1</parameter></function>",
        "<tool_call>\n<function=f>\n<parameter=s>\na\n<parameter=n>\n1\n</function>\n</tool_call>",
        "<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</function></tool_call>",
        ("<tool_call>\n<function=f>\n<parameter=s>\na</parameter>\n"
         "<parameter=n>\n1</parameter>\n</function>"),
        "<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</parameter>"}) {
    EXPECT_EQ(parse_whole(syntax, fmt::format("Hm.\n\n{0}\n{0}", call)),
              (Parsed{"", "Hm.", {parsed, parsed}}));
  }
  EXPECT_EQ(
      parse_whole(syntax,
                  "<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n</function>\nDone"),
      (Parsed{"", "Done", {{"f", R"({"s": "a"})"}}}));
  for (const std::string text :
       {"<function=unknown>", "<tool_call><function=f>{}</function>", "<tool_call> no </tool_call>",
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

TEST(XmlCalls, ACutCallKeepsAllThatWasWritten) {
  const ReplySyntax syntax = syntax_for(CallFormat::kQwenXml);
  const std::string start = "<tool_call>\n<function=f>\n<parameter=";
  const std::pair<std::string, std::string> cases[] = {{"li", R"({"li)"},
                                                       {"list>\n[1, 2", R"({"list": [1, 2)"},
                                                       {"unit>\nc", R"({"unit": "c)"},
                                                       {"s>\na <tool", R"({"s": "a <tool)"},
                                                       {"s>\na\n</param", R"({"s": "a)"}};
  for (const auto& [rest, arguments] : cases) {
    EXPECT_EQ(parse_cut(syntax, start + rest), (Parsed{"", "", {{"f", arguments}}, false}));
  }
  EXPECT_EQ(parse_cut(syntax, start + "n>\n1\n</parameter>\n</function>\n"),
            (Parsed{"", "", {{"f", R"({"n": 1})"}}}));
}

TEST(JsonSyntax, ACutValueIsClosedAfterItsLastWholePart) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"a": [1, {"b": "c\)", R"({"a": [1, {"b": "c"}]})"},
      {R"({"a": "b\ud83d\ude)", R"({"a": "b"})"},
      {R"({"a": 1.5e)", R"({"a": 1.5})"},
      {R"({"a": [], "b": tr)", R"({"a": []})"},
      {R"({"a)", "{}"}};
  for (const auto& [cut, closed] : cases) {
    EXPECT_FALSE(is_json(cut) || close_json(cut).is_malformed) << cut;
    EXPECT_EQ(close_json(cut).json, closed);
    EXPECT_TRUE(is_json(closed)) << closed;
  }
  for (const char* text : {"[1,]", "{'a': 1}", "01", "[1}", "\"\\x\"", "{} {}", "\"\n\"", "-.5"}) {
    EXPECT_TRUE(!is_json(text) && close_json(text).is_malformed) << text;
  }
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
    ASSERT_EQ(parse_pieces(syntax, pieces, {.start = start}, cut), whole) << text;

    with_calls += whole.calls.empty() ? 0 : 1;
    if (whole.calls.empty() && !syntax.reasoning) {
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
  const std::string text = spaces + "<think>a</think>" + spaces + xml_call("list", nest);
  EXPECT_TRUE(parse_pieces(syntax_for(CallFormat::kQwenXml, true), bytes_of(text), {}, false) ==
              (Parsed{"a", "", {{"f", "{\"list\": " + nest + "}"}}}));

  // Each of these calls sends the reader to the end of the output.
  std::string calls;
  for (int i = 0; i < 2000; ++i) calls += xml_call("s", "<tool_call>\n<function=g>");
  EXPECT_EQ(parse_whole(syntax_for(CallFormat::kQwenXml), calls).calls.size(), 2000);
}

}  // namespace
}  // namespace foveal
