// Engine::load: from a model's name to a running engine.

#include <future>
#include <utility>

#include "engine/load_replica.h"

namespace foveal {

std::unique_ptr<Engine> Engine::load(const EngineOptions& options) {
  PhaseClock clock;
  const ModelFiles files = open_model_files(options);
  auto tokenizer = std::async(std::launch::async,
                              [&] { return std::make_unique<const Tokenizer>(files.text_folder); });
  clock.end("files");

  std::vector<std::vector<OpenDevice>> replicas = open_devices(options, files.config);
  clock.end("device");

  const ModelPlan plan = plan_model(options, files, std::move(tokenizer), replicas.front());
  clock.end("checks");

  return start_engine(
      load_replica(options, *files.family, plan, std::move(replicas.front()), clock));
}

}  // namespace foveal
