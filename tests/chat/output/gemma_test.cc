#include "tests/chat/output/parsed_reply.h"

namespace foveal {
namespace {

/// In `text`, ~ stands for Gemma's quotation mark.
void expect_gemma(std::string text, const Parsed& expected, const ReplyReading& reading = {},
                  bool cut = false, bool parallel = true) {
  for (size_t at = 0; (at = text.find('~')) != std::string::npos;) {
    text.replace(at, 1, marker::kGemmaQuote);
  }
  const ReplySyntax syntax{.reasoning = true,
                           .call_ends_reasoning = true,
                           .calls = CallFormat::kGemma,
                           .parallel_calls = parallel,
                           .thinking = marker::kGemmaThinking};
  EXPECT_EQ(parse_pieces(syntax, {text}, reading, cut), expected) << text;
  EXPECT_EQ(parse_pieces(syntax, bytes_of(text), reading, cut), expected) << text;
}

TEST(Gemma, TheThoughtChannelIsSetApart) {
  expect_gemma("<|channel>thought\nSo `a` <channel|>. Yes", {"So `a`", ". Yes"});
  expect_gemma("<|channel>thought\n<channel|>Yes.", {"", "Yes."});
  expect_gemma("<|channel>thought<channel|>Yes.", {"", "Yes."});
  expect_gemma("<|channel>thoughts vary<channel|>Yes.", {"thoughts vary", "Yes."});
  expect_gemma("<|channel>thou", {}, {}, /*cut=*/true);
  expect_gemma("thought\nis <think> text", {"", "thought\nis <think> text"});
  expect_gemma("So.<channel|>Yes.", {"So.", "Yes."}, {.start = ReasoningStart::kOpen});
  for (const ReasoningStart start : {ReasoningStart::kOpen, ReasoningStart::kClosed}) {
    expect_gemma("<|channel>thought\nSo.<channel|>Yes.", {"So.", "Yes."}, {.start = start});
  }
}

TEST(Gemma, CallsFollowTextOrEndTheReasoning) {
  const std::string calls =
      "<|tool_call>call:f{a:1}<tool_call|><|tool_call>call:get-time{}<tool_call|>";
  const Parsed both = {"So.", "", {{"f", R"({"a": 1})"}, {"get-time", "{}"}}};
  expect_gemma("<|channel>thought\nSo.\n<channel|>" + calls, both);
  expect_gemma("<|channel>thought\nSo." + calls, both);
  expect_gemma("Sure. " + calls + "Done.", {"", "Sure.Done.", both.calls});
  expect_gemma(calls, {"", "", {both.calls[0]}}, {}, false, /*parallel=*/false);
}

TEST(Gemma, ArgumentsBecomeJsonDespiteSlips) {
  const std::pair<std::string, std::string> cases[] = {
      {"{a b:~x\n\"\\{,}<tool_call|>~}", R"({"a b": "x\n\"\\{,}<tool_call|>"})"},
      {"{l:[1.50,~~,[],{k:null}],t:true}", R"({"l": [1.50, "", [], {"k": null}], "t": true})"},
      {"{ ~a:~ : None , b: True, }", R"({"a:": null, "b": true})"},
      {R"({"a": "x\"}\n", b: New York})", R"({"a": "x\"}\n", "b": "New York"})"},
      {"{a:,b}", R"({"a": null, "b": null})"},
      {"{a:[{b:1", R"({"a": [{"b": 1}]})"}};
  for (const auto& [written, json] : cases) {
    expect_gemma("<|tool_call>call:f" + written + "<tool_call|>", {"", "", {{"f", json}}});
  }
}

TEST(Gemma, WhatIsNoCallStaysTextAndACutCallSaysSo) {
  for (const std::string text : {"<|tool_call>f{}", "<|tool_call>call:{}", "<|tool_call>call:f\n{}",
                                 "<|tool_call>call:f", "`<|tool_call>call:f{}`", "<tool_call|>"}) {
    expect_gemma(text, {"", text});
  }
  expect_gemma("<|tool_call>call:f{a:~xy", {"", "", {{"f", R"({"a": "xy)"}}, false}, {}, true);
  expect_gemma("<|tool_call>call:f{a:12", {"", "", {{"f", R"({"a": 12)"}}, false}, {}, true);
}

}  // namespace
}  // namespace foveal
