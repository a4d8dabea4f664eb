#pragma once

#include <string>
#include <string_view>

#include "chat/options.h"
#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/markers.h"
#include "engine/engine.h"

namespace foveal {

/// How a reasoning parser differs from the others.
struct ReasoningFormat {
  bool call_ends_reasoning = false;
  bool answer_tags = false;
  marker::ThinkingTags tags;
};

/// These throw LoadError, listing the supported names, for any other name.
CallFormat call_format_named(std::string_view name);
ReasoningFormat reasoning_format_named(std::string_view name);

/// Checks both names, so that a bad one is reported before a model is loaded.
void check_parser_names(const OutputOptions& options);

/// Whether the model's type or chat template shows that it reasons.
bool is_known_to_reason(const ModelInfo& model);

/// Each returns, for an error message, the flag with the parser that fits, or else with all names.
std::string tool_parser_advice(const ModelInfo& model);
std::string reasoning_parser_advice(const ModelInfo& model);

}  // namespace foveal
