#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "chat/cancellation.h"
#include "chat/options.h"
#include "chat/request/request.h"
#include "engine/engine.h"

namespace foveal {

struct OutputPlan;

/// Decides which grammar constrains a request's outputs, and how they are split into reasoning,
/// text and tool calls. Any thread may call it.
class OutputPlanner {
 public:
  using Done = std::function<void(std::exception_ptr)>;

  /// Throws LoadError for bad options. Both arguments must outlive it.
  OutputPlanner(const ModelInfo& model, const OutputOptions& options);
  ~OutputPlanner();

  /// Returns the plan, and leaves in `params.structured_output` the grammar to compile, if any,
  /// with tool calls included. Throws RequestError.
  std::shared_ptr<const OutputPlan> plan(GenerationParams& params,
                                         const PromptRequest& request) const;

  /// Compiles it into `params.sampling.grammar` on a grammar thread, and calls `done` there with
  /// the error or null. `params` and `plan` must live until then.
  void compile(GenerationParams& params, const OutputPlan& plan,
               std::shared_ptr<Cancellation> cancellation, Done done);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace foveal
