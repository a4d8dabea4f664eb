#include "chat/output_planner.h"

#include <utility>

#include "base/worker_pool.h"

namespace foveal {

struct OutputPlanner::Parts {
  const ModelInfo* model;
  const OutputOptions* options;
  WorkerPool compiling{"foveal-grammar", 4};
};

OutputPlanner::OutputPlanner(const ModelInfo& model, const OutputOptions& options)
    : parts_(new Parts{&model, &options}) {}

OutputPlanner::~OutputPlanner() = default;

std::shared_ptr<const OutputPlan> OutputPlanner::plan(GenerationParams& /*params*/,
                                                      const PromptRequest& /*request*/) const {
  return nullptr;
}

void OutputPlanner::compile(GenerationParams& params, std::shared_ptr<Cancellation> cancellation,
                            Done done) {
  parts_->compiling.post(
      [this, &params, cancellation = std::move(cancellation), done = std::move(done)] {
        std::exception_ptr failure;
        try {
          cancellation->check();
          params.sampling.grammar = parts_->model->grammars->compile(*params.structured_output);
        } catch (const RequestError& error) {
          failure = std::make_exception_ptr(error.at(params.names.structured_output));
        } catch (...) {
          failure = std::current_exception();
        }
        done(failure);
      });
}

}  // namespace foveal
