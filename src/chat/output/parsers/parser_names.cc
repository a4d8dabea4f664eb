#include "chat/output/parsers/parser_names.h"

#include <utility>

#include "chat/request/json_parser.h"

namespace foveal {
namespace {

constexpr std::pair<std::string_view, CallFormat> kToolParsers[] = {
    {"gemma4", CallFormat::kGemma},          {"hermes", CallFormat::kHermes},
    {"llama3_json", CallFormat::kLlamaJson}, {"llama4_json", CallFormat::kLlamaJson},
    {"pythonic", CallFormat::kPythonic},     {"qwen3_coder", CallFormat::kQwenXml},
    {"qwen3_xml", CallFormat::kQwenXml},     {"glm45", CallFormat::kGlmXml},
    {"glm47", CallFormat::kGlmXml}};

constexpr std::pair<std::string_view, ReasoningFormat> kReasoningParsers[] = {
    {"deepseek_r1", {}},
    {"gemma4", {.call_ends_reasoning = true, .tags = marker::kGemmaThinking}},
    {"glm45", {.call_ends_reasoning = true, .answer_tags = true}},
    {"glm47", {.call_ends_reasoning = true, .answer_tags = true}},
    {"qwen3", {.call_ends_reasoning = true}}};

std::string names_in(const auto& parsers) {
  std::string names;
  for (const auto& [name, format] : parsers) names.append(names.empty() ? "" : ", ").append(name);
  return names;
}

auto format_named(const auto& parsers, std::string_view flag, std::string_view sought) {
  for (const auto& [name, format] : parsers) {
    if (name == sought) return format;
  }
  throw LoadError("{}: foveal has no parser named {}; use one of {}", flag, quote(sought),
                  names_in(parsers));
}

/// Returns the chat template's text for a turn with reasoning and a tool call; empty if it fails.
std::string sample_turn(const ModelInfo& model) {
  if (!model.chat_template) return {};
  const auto variables = parse_json_object(R"({
    "add_generation_prompt": false,
    "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters":
      {"type": "object", "properties": {"x": {"type": "integer", "description": "d"}}}}}],
    "messages": [
      {"role": "user", "content": "q"},
      {"role": "assistant", "content": "", "reasoning_content": "r", "tool_calls":
        [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]}]
  })",
                                           "");
  try {
    return model.chat_template->render(*variables, false).text;
  } catch (const RequestError&) {
    return {};
  }
}

std::string_view fitting_tool_parser(const ModelInfo& model) {
  if (model.model_type.starts_with("gemma4")) return "gemma4";
  const std::string sample = sample_turn(model);
  const auto writes = [&](std::string_view text) { return sample.find(text) != std::string::npos; };
  if (writes("<function=f>")) return "qwen3_coder";
  if (writes(marker::kArgKey)) return "glm45";
  if (writes(marker::kCall) && writes(R"("arguments")")) return "hermes";
  if (writes(R"({"name": "f", "parameters")")) return "llama3_json";
  if (writes("[f(x=1)]")) return "pythonic";
  if (model.model_type.starts_with("qwen3_5")) return "qwen3_coder";
  if (model.model_type.starts_with("qwen")) return "hermes";
  return model.model_type == "llama" ? "llama3_json" : "";
}

std::string_view fitting_reasoning_parser(const ModelInfo& model) {
  if (model.model_type.starts_with("gemma4")) return "gemma4";
  if (model.model_type.starts_with("glm")) return "glm45";
  if (model.model_type.starts_with("qwen3")) return "qwen3";
  return is_known_to_reason(model) ? "deepseek_r1" : "";
}

std::string advice(const auto& parsers, std::string_view flag, std::string_view fitting) {
  if (!fitting.empty()) return fmt::format("{} {}", flag, fitting);
  return fmt::format("{} NAME (none of {} is known to fit this model)", flag, names_in(parsers));
}

}  // namespace

CallFormat call_format_named(std::string_view name) {
  return format_named(kToolParsers, "--tool-call-parser", name);
}

ReasoningFormat reasoning_format_named(std::string_view name) {
  return format_named(kReasoningParsers, "--reasoning-parser", name);
}

void check_parser_names(const OutputOptions& options) {
  if (!options.tool_call_parser.empty()) call_format_named(options.tool_call_parser);
  if (!options.reasoning_parser.empty()) reasoning_format_named(options.reasoning_parser);
}

bool is_known_to_reason(const ModelInfo& model) {
  return model.model_type.starts_with("glm") || model.model_type.starts_with("gemma4") ||
         sample_turn(model).find(marker::kThink) != std::string::npos;
}

std::string tool_parser_advice(const ModelInfo& model) {
  return advice(kToolParsers, "--tool-call-parser", fitting_tool_parser(model));
}

std::string reasoning_parser_advice(const ModelInfo& model) {
  return advice(kReasoningParsers, "--reasoning-parser", fitting_reasoning_parser(model));
}

}  // namespace foveal
