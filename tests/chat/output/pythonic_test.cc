#include "chat/output/parsers/python_arguments.h"
#include "chat/request/json_parser.h"
#include "tests/chat/output/parsed_reply.h"

namespace foveal {
namespace {

void expect_pythonic(const std::string& text, const Parsed& expected, bool parallel = true) {
  const auto body = parse_json_object(
      R"({"tools": [{"function": {"name": "f"}}, {"function": {"name": "get-time"}}]})", "");
  const ReplySyntax syntax{.calls = CallFormat::kPythonic,
                           .parallel_calls = parallel,
                           .tools = ToolSignatures(parse_tools(Field(*body, "")["tools"]))};
  EXPECT_EQ(parse_pieces(syntax, {text}, {}, false), expected) << text;
  EXPECT_EQ(parse_pieces(syntax, bytes_of(text), {}, false), expected) << text;
}

TEST(Pythonic, AListHoldsCalls) {
  const Parsed both = {"", "", {{"f", R"j({"a": 1, "b": "x)"})j"}, {"get-time", "{}"}}};
  expect_pythonic("[f(a=1, b='x)'), get-time()]", both);
  expect_pythonic("[\n  f(a = 1, b=\"\"\"x)\"\"\",),\n  get-time(),\n]\n", both);
  expect_pythonic("[f(a=1, b='x)')]\n[get-time()]", both);
  expect_pythonic("Sure. [f(a='')]", {"", "Sure.", {{"f", R"({"a": ""})"}}});
  expect_pythonic("[f(), f()]", {"", "", {{"f", "{}"}}}, /*parallel=*/false);
}

TEST(Pythonic, WhatIsNoWholeCallStaysText) {
  for (const std::string text : {"[1, 2]", "[g(a=1)]", "[f(1)]", "[f(a=1+1)]", "[f(a=x)]",
                                 "[f(a='cut", "[f", "Write `[f(a=1)]`.", "[see](f(a=1))"}) {
    expect_pythonic(text, {"", text});
  }
  expect_pythonic("[f(), f(a=", {"", ", f(a=", {{"f", "{}"}}});
}

TEST(Pythonic, LiteralsBecomeJson) {
  const std::pair<std::string, std::string> cases[] = {
      {"None", "null"},
      {"[True, false,]", "[true, false]"},
      {"-1_000.", "-1000.0"},
      {"+.5e-3", "0.5e-3"},
      {"123456789012345678901234567890", "123456789012345678901234567890"},
      {"((1), (2,), ())", "[1, [2], []]"},
      {"{'k': {1: None}}", R"({"k": {"1": null}})"},
      {R"('\x41\101\u00e9\U0001F600\ud83d\ude00\n\'\q')", R"("AAé😀😀\n'\\q")"},
      {R"(r'\d\'' "b")", R"("\\d\\'b")"}};
  for (const auto& [python, json] : cases) {
    EXPECT_EQ(python_arguments_as_json("v=" + python), fmt::format(R"({{"v": {}}})", json));
  }
  for (const std::string text :
       {"v=0x10", "v=1j", "v='\\ud800'", "v='\\x4'", "v={[]: 1}", "v={1}", "v", "**[]"}) {
    EXPECT_EQ(python_arguments_as_json(text), std::nullopt) << text;
  }
  EXPECT_EQ(python_arguments_as_json("v=" + std::string(100'000, '[')), std::nullopt);
}

}  // namespace
}  // namespace foveal
