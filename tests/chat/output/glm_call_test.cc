#include "base/random.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/request/json_parser.h"
#include "tests/chat/output/parsed_reply.h"

namespace foveal {
namespace {

ReplySyntax glm_syntax() {
  const auto body = parse_json_object(R"({"tools": [
      {"function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}},
      {"function": {"name": "f2"}}]})",
                                      "");
  return {.calls = CallFormat::kGlmXml,
          .tools = ToolSignatures(parse_tools(Field(*body, "")["tools"]))};
}

void expect_glm(const std::string& text, const Parsed& expected, bool cut = false) {
  EXPECT_EQ(parse_pieces(glm_syntax(), {text}, {}, cut), expected) << text;
  EXPECT_EQ(parse_pieces(glm_syntax(), bytes_of(text), {}, cut), expected) << text;
}

TEST(GlmCalls, LineBreaksAndLastTagsAreOptional) {
  const Parsed call = {"", "", {{"f", R"({"n": 7, "s": " 7\n"})"}}};
  const std::string start = "<tool_call>f<arg_key>n</arg_key><arg_value>7</arg_value><arg_key>s";
  for (const char* end : {"</arg_value></tool_call>", "</arg_value>\n", "</tool_call>", ""}) {
    expect_glm(start + "</arg_key> <arg_value> 7\n" + end, call);
  }
  expect_glm("So.\n<tool_call>f2</tool_call>\n<tool_call>\nf\n</tool_call>",
             {"", "So.", {{"f2", "{}"}, {"f", "{}"}}});
}

TEST(GlmCalls, WhatNamesNoToolStaysText) {
  for (const std::string text :
       {"<tool_call>g\n</tool_call>", "A <tool_call> tag", "<tool_call>f is one</tool_call>",
        "<tool_call>f23</tool_call>", "`<tool_call>f</tool_call>`", "<tool_call>f\n<arg_k"}) {
    expect_glm(text, {"", text});
  }
}

TEST(GlmCalls, ACallThatIsCutOffIsNotCompleted) {
  const std::string start = "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>ab";
  expect_glm(start + "</arg_v", {"", "", {{"f", R"({"s": "ab)"}}, false}, /*cut=*/true);
  expect_glm(start + "</arg_value>\n<arg_key>n", {"", "", {{"f", R"({"s": "ab", "n)"}}, false},
             /*cut=*/true);
}

TEST(GlmCalls, AnyMixOfTagsGivesJsonOrIsKept) {
  constexpr const char* kPieces[] = {"<tool_call>f",
                                     "<tool_call>",
                                     "</tool_call>",
                                     "<arg_key>",
                                     "<arg_key>n</arg_key>",
                                     "</arg_key>",
                                     "<arg_value>",
                                     "</arg_value>",
                                     "\n",
                                     "<",
                                     "\"",
                                     "7"};
  uint64_t draws = 0;
  int with_calls = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text;
    for (int i = 0; i < trial % 14; ++i)
      text += kPieces[random_bits(3, draws++) % std::size(kPieces)];
    const Parsed whole = parse_pieces(glm_syntax(), {text}, {}, false);
    ASSERT_EQ(parse_pieces(glm_syntax(), bytes_of(text), {}, false), whole) << text;
    ASSERT_TRUE(!whole.calls.empty() || whole.text == text) << text;
    for (const auto& [name, arguments] : whole.calls) ASSERT_TRUE(is_json(arguments)) << text;
    with_calls += whole.calls.empty() ? 0 : 1;
  }
  EXPECT_GT(with_calls, 150);
}

}  // namespace
}  // namespace foveal
