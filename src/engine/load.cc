// Engine::load: from a model's name to a running engine.

#include <future>
#include <utility>

#include "engine/kernel_guard.h"
#include "engine/load_replica.h"
#include "engine/replica_set.h"

namespace foveal {
namespace {

std::unique_ptr<Engine> load_once(const EngineOptions& options) {
  PhaseClock clock;
  const ModelFiles files = open_model_files(options);
  auto tokenizer = std::async(std::launch::async,
                              [&] { return std::make_unique<const Tokenizer>(files.text_folder); });
  clock.end("files");

  std::vector<std::vector<OpenDevice>> replicas = open_devices(options, files.config);
  clock.end("device");

  const ModelPlan plan = plan_model(options, files, std::move(tokenizer), replicas.front());
  clock.end("checks");

  const auto load_one = [&](int index) {
    EngineParts parts =
        load_replica(options, *files.family, plan, std::move(replicas[index]), clock);
    if (replicas.size() > 1) parts.queue_limits = {};
    return start_engine(std::move(parts));
  };
  return replicas.size() > 1 ? start_replicas(options, load_one) : load_one(0);
}

}  // namespace

std::unique_ptr<Engine> Engine::load(const EngineOptions& options) {
  return load_with_fallback(options, load_once);
}

}  // namespace foveal
