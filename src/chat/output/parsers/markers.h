#pragma once

#include <string_view>

namespace foveal::marker {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr std::string_view kAnswer = "<answer>";
constexpr std::string_view kAnswerEnd = "</answer>";
constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
constexpr std::string_view kArgKey = "<arg_key>";
constexpr std::string_view kArgKeyEnd = "</arg_key>";
constexpr std::string_view kArgValue = "<arg_value>";
constexpr std::string_view kArgValueEnd = "</arg_value>";
constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr std::string_view kGemmaCall = "<|tool_call>";
constexpr std::string_view kGemmaCallEnd = "<tool_call|>";
constexpr std::string_view kGemmaQuote = R"(<|"|>)";

/// The tags around a model's reasoning, and that of the calls which may end it.
struct ThinkingTags {
  std::string_view opener = kThink;
  std::string_view closer = kThinkEnd;
  std::string_view call = kCall;
  /// If not empty, the reasoning is a channel: this name follows the opener. Its tags are special
  /// tokens, which a model does not write to quote them.
  std::string_view channel;
};

constexpr ThinkingTags kGemmaThinking{"<|channel>", "<channel|>", kGemmaCall, "thought\n"};

}  // namespace foveal::marker
