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

/// Decides how a request's tool calls are read, and what grammar holds them.
class CallPlanner {
 public:
  /// Throws LoadError. `options` must outlive it.
  CallPlanner(const ModelInfo& model, const OutputOptions& options);

  /// For a request that may call tools. If the calls need a grammar, it takes the place of
  /// `params.structured_output`. Throws RequestError.
  void plan(GenerationParams& params, const PromptRequest& request, OutputPlan& plan) const;

 private:
  void check_flags(const ToolChoice& choice) const;
  bool is_strict(const Tool& tool) const;

  const OutputOptions* options_;
  std::optional<CallFormat> format_;
  std::string parser_flag_;  // The one given, or else the one to give.
};

}  // namespace foveal
