#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/dtype.h"
#include "checkpoint/hub.h"
#include "prompt/media_processor.h"
#include "scheduler/drafts/config.h"

namespace foveal {

class Backend;
class LoadObserver;

enum class Device { kAuto, kCpu, kCuda };
enum class LogprobsMode { kRawLogprobs, kRawLogits, kProcessedLogprobs, kProcessedLogits };

/// --speculative-config
struct SpeculativeOptions {
  enum class Method { kAuto, kNone, kNgram, kMtp };

  Method method = Method::kAuto;
  std::optional<std::string> model;  // The folder or hub id of an assistant; the method is kMtp.
  DraftConfig drafts{.max_drafts = kMaxDrafts};  // The engine fills in what follows from the model.
};

/// --runner, --convert and --pooler-config
struct PoolingOptions {
  enum class Runner { kAuto, kGenerate, kPooling };
  enum class Task { kAuto, kEmbed, kScore };

  Runner runner = Runner::kAuto;
  Task task = Task::kAuto;
  std::optional<bool> use_activation;
  std::optional<int> dimensions;
};

/// What to load and how to run it. Each field is the flag of the same name; JSON is held as text.
struct EngineOptions {
  /// `max_model_len`: the longest that fits in memory.
  static constexpr int kLongestThatFits = -1;

  std::string model;
  std::optional<std::string> tokenizer;
  std::optional<std::string> tokenizer_revision;
  HubOptions hub;
  std::optional<std::string> hf_config_path;  // A folder or hub id to take config.json from.
  std::string hf_overrides = "{}";
  std::optional<std::string> chat_template;  // Its text, not a path.
  bool dummy_weights = false;                // --load-format dummy
  std::optional<std::string> quantization;
  bool fp8_activations = true;
  bool language_model_only = false;
  PoolingOptions pooling;

  Device device = Device::kAuto;
  std::optional<DType> dtype;  // If unset, the checkpoint's.
  int cpu_threads = 0;         // 0: every usable core.
  bool general_kernels = false;
  int tensor_parallel_size = 1;
  int data_parallel_size = 1;
  /// For tests: stands between the engine and each back end that it opens, to inject faults.
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> wrap_backend;
  bool share_gpu = false;   // For tests on one GPU: every rank of every replica takes the first.
  bool force_nccl = false;  // For tests: joins ranks by NCCL even if they share a GPU, or are one.
  LoadObserver* observer = nullptr;  // For `foveal doctor`.
  /// A device that takes longer over a step counts as lost. If unset, only a GPU has a limit.
  std::optional<std::chrono::milliseconds> step_timeout;
  /// A load fails if it goes this long without getting to its next tensor or its end.
  std::chrono::milliseconds load_timeout = std::chrono::minutes(10);

  std::optional<int> max_model_len;  // If unset, the model's.
  bool allow_long_max_model_len = false;
  std::optional<double> gpu_memory_utilization;  // To give it is to ask for a GPU.
  std::optional<int64_t> kv_cache_memory_bytes;
  bool fp8_cache = false;           // --kv-cache-dtype fp8
  std::optional<int> max_num_seqs;  // These two are chosen by the device if unset.
  std::optional<int> max_num_batched_tokens;
  bool enable_prefix_caching = true;
  bool enable_chunked_prefill = true;
  bool async_scheduling = true;      // Two steps in flight instead of one.
  bool priority_scheduling = false;  // --scheduling-policy priority
  std::optional<int> max_num_queued_reqs;
  std::optional<int64_t> max_num_queued_tokens;
  int long_prefill_token_threshold = 0;  // 0: none.
  SpeculativeOptions speculative;

  uint64_t seed = 0;
  int max_logprobs = 20;  // -1: the whole vocabulary.
  LogprobsMode logprobs_mode = LogprobsMode::kRawLogprobs;
  std::string generation_config = "auto";  // Or "vllm" for neutral defaults, or a folder.
  std::string override_generation_config = "{}";
  ProcessorOptions mm_processor_kwargs;

  double gpu_memory_share() const { return gpu_memory_utilization.value_or(0.92); }
};

}  // namespace foveal
