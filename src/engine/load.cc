// Engine::load: from a model's name to a running engine.

#include <future>
#include <utility>

#include "base/watchdog.h"
#include "engine/kernel_guard.h"
#include "engine/load_replica.h"
#include "engine/replica_set.h"

namespace foveal {
namespace {

std::unique_ptr<Engine> load_from(const EngineOptions& options, const ModelFiles& files,
                                  PhaseClock clock, const Progress& progress) {
  auto tokenizer = std::async(std::launch::async,
                              [&] { return std::make_unique<const Tokenizer>(files.text_folder); });
  std::vector<std::vector<OpenDevice>> replicas = open_devices(options, files.config);
  clock.end("device");

  ModelPlan plan = plan_model(options, files, std::move(tokenizer), replicas.front());
  plan.tensors.on_take(progress);
  clock.end("checks");

  const auto load_one = [&](int index) {
    EngineParts parts =
        load_replica(options, *files.family, plan, std::move(replicas[index]), clock);
    if (replicas.size() > 1) parts.queue_limits = {};
    return start_engine(std::move(parts));
  };
  return replicas.size() > 1 ? start_replicas(options, load_one) : load_one(0);
}

/// Downloads are not watched, since they have timeouts of their own.
std::unique_ptr<Engine> load_once(const EngineOptions& options) {
  PhaseClock clock;
  const auto files = std::make_shared<const ModelFiles>(open_model_files(options));
  clock.end("files");

  const auto engine = std::make_shared<std::unique_ptr<Engine>>();
  const auto load = [options, files, clock, engine](const Progress& progress) {
    *engine = load_from(options, *files, clock, progress);
  };
  if (run_unless_stuck(options.load_timeout, load)) return std::move(*engine);
  throw LoadError(
      "the load has got no further for {} s, so a device or the disk has stopped answering; check "
      "them with nvidia-smi and dmesg, or raise VLLM_ENGINE_READY_TIMEOUT_S",
      std::chrono::duration<double>(options.load_timeout).count());
}

}  // namespace

std::unique_ptr<Engine> Engine::load(const EngineOptions& options) {
  return load_with_fallback(options, load_once);
}

}  // namespace foveal
