#pragma once

#include <string>
#include <string_view>

#include "chat/options.h"
#include "chat/output/parsers/call_parser.h"
#include "engine/engine.h"

namespace foveal {

/// How a reasoning parser differs from the others. All read `<think>` and `</think>`.
struct ReasoningFormat {
  bool call_ends_reasoning = false;
  bool answer_tags = false;
};

/// These throw LoadError, with the list, for a name that is not built.
CallFormat call_format_named(std::string_view name);
ReasoningFormat reasoning_format_named(std::string_view name);

/// Both checks at once, for before a model is loaded.
void check_parser_names(const OutputOptions& options);

/// By its chat template or its type.
bool is_known_to_reason(const ModelInfo& model);

/// For a message: the flag with the name that fits the model, or else with all the names.
std::string tool_parser_advice(const ModelInfo& model);
std::string reasoning_parser_advice(const ModelInfo& model);

}  // namespace foveal
