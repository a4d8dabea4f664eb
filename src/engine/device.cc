#include "engine/device.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "backends/cpu/cpu_backend.h"
#include "backends/host/shared_memory.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "engine/device_choice.h"

#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cards.h"
#include "backends/cuda/cuda_backend.h"
#endif

namespace foveal {
namespace {

/// AWQ and GPTQ configs say float16 whatever the model was trained in, and Gemma's activations
/// overflow in it.
bool overflows_in_float16(const Config& config) {
  return config.has("quantization_config") && config.text("model_type", "").starts_with("gemma");
}

DType stored_type(const Config& config) {
  for (const Config& level : {config, config.child("text_config")}) {
    const char* key = level.has("dtype") ? "dtype" : "torch_dtype";
    if (!level.has(key)) continue;
    for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
      if (level.text(key) != name_of(dtype)) continue;
      return dtype == DType::kFloat16 && overflows_in_float16(config) ? DType::kBFloat16 : dtype;
    }
    level.refuse(key, "pass --dtype bfloat16, float16 or float32");
  }
  return DType::kBFloat16;
}

/// How to open the back ends of one kind of device, and to join those of a replica.
struct DeviceKind {
  std::function<std::unique_ptr<Backend>(int index)> open;
  std::vector<std::unique_ptr<Collective>> (*join)(std::span<Backend* const>) = nullptr;
  bool is_gpu = false;
  int sharers = 1;
};

DeviceKind cpus(const EngineOptions& options, DType dtype, int count) {
  const int threads = options.cpu_threads > 0 ? options.cpu_threads : usable_cores();
  const auto open = [=, general = options.general_kernels](int index) {
    const int shard = Rank{index, count}.uneven_shard(threads).count;
    return make_cpu_backend(
        {.model_type = dtype, .threads = std::max(shard, 1), .baseline_kernels = general});
  };
  return {.open = open,
          .join = options.tensor_parallel_size > 1 ? join_by_shared_memory : nullptr,
          .sharers = count};
}

DeviceKind gpus([[maybe_unused]] const EngineOptions& options, [[maybe_unused]] DType dtype,
                [[maybe_unused]] int count) {
  DeviceKind kind{.is_gpu = true};
#ifdef FOVEAL_WITH_CUDA
  const bool shared = options.share_gpu;
  if (const int cards = count_cuda_cards(); count > cards && !shared) {
    throw LoadError(
        "--tensor-parallel-size {} and --data-parallel-size {} take {} GPUs, but CUDA sees {}; "
        "lower them, or check CUDA_VISIBLE_DEVICES",
        options.tensor_parallel_size, options.data_parallel_size, count, cards);
  }
  if (dtype == DType::kFloat32) {
    log::info("The checkpoint is float32; the GPU runs it as bfloat16");
    dtype = DType::kBFloat16;
  }
  kind.open = [=, general = options.general_kernels](int index) {
    return make_cuda_backend(
        {.model_type = dtype, .device = shared ? 0 : index, .general_kernels = general});
  };
  if (options.tensor_parallel_size > 1) kind.join = shared ? join_by_shared_memory : join_by_nccl;
  if (options.force_nccl) kind.join = join_by_nccl;
  kind.sharers = shared ? count : 1;
#endif
  return kind;
}

void join_ranks(std::vector<OpenDevice>& devices, const DeviceKind& kind) {
  if (kind.join == nullptr) return;
  std::vector<Backend*> backends;
  backends.reserve(devices.size());
  for (const OpenDevice& device : devices) backends.push_back(device.backend.get());
  std::vector<std::unique_ptr<Collective>> collectives = kind.join(backends);
  for (OpenDevice& device : devices) {
    device.collective = std::move(collectives[device.rank.index]);
    device.rank.collective = device.collective.get();
  }
}

}  // namespace

DType model_type_of(const EngineOptions& options, const Config& config) {
  return options.dtype ? *options.dtype : stored_type(config);
}

std::vector<std::vector<OpenDevice>> open_devices(const EngineOptions& options,
                                                  const Config& config) {
  const DType dtype = model_type_of(options, config);
  const int ranks = options.tensor_parallel_size;
  const int count = ranks * options.data_parallel_size;
  const auto obstacle = options.device == Device::kCpu ? std::nullopt : find_gpu_obstacle();
  const DeviceKind kind = (takes_gpus(options, obstacle) ? gpus : cpus)(options, dtype, count);
  if (obstacle) log::info("Using the CPU: {}", obstacle->cause);

  std::vector<std::vector<OpenDevice>> replicas(options.data_parallel_size);
  for (std::vector<OpenDevice>& devices : replicas) devices.resize(ranks);
  in_parallel(count, [&](int index) {
    replicas[index / ranks][index % ranks] = {.backend = kind.open(index),
                                              .rank = {index % ranks, ranks},
                                              .is_gpu = kind.is_gpu,
                                              .sharers = kind.sharers};
  });
  for (std::vector<OpenDevice>& devices : replicas) {
    join_ranks(devices, kind);
    if (!options.wrap_backend) continue;
    for (OpenDevice& each : devices) each.backend = options.wrap_backend(std::move(each.backend));
  }
  return replicas;
}

}  // namespace foveal
