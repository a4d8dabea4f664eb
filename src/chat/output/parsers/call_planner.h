#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/options.h"
#include "chat/output/parsers/call_grammar.h"
#include "chat/output/parsers/plan.h"
#include "chat/request/request.h"
#include "engine/engine.h"

namespace foveal {

/// Decides how a request's tool calls are parsed, and which grammar constrains them.
class CallPlanner {
 public:
  /// Throws LoadError. `options` must outlive it.
  CallPlanner(const ModelInfo& model, const OutputOptions& options);

  /// Fills in `plan` for a request that may call tools. If the calls need a grammar, it replaces
  /// `params.structured_output`. Throws RequestError.
  void plan(GenerationParams& params, const PromptRequest& request, OutputPlan& plan) const;

 private:
  void check_flags(const ToolChoice& choice) const;
  bool is_strict(const Tool& tool) const;

  const OutputOptions* options_;
  std::optional<CallFormat> format_;
  std::string parser_flag_;  // For messages: the --tool-call-parser given, or the one to give.
};

}  // namespace foveal
