// Engine::load: from a model's name to a running engine.

#include <chrono>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/capacity.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "engine/generation_config.h"
#include "engine/model_files.h"
#include "engine/step_loop.h"
#include "engine/survey.h"

namespace foveal {
namespace {

/// Times the phases of a start, for the log.
class PhaseClock {
 public:
  void end(std::string_view phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> taken = now - std::exchange(last_, now);
    summary_ += fmt::format("{}{} {:.2f} s", summary_.empty() ? "" : ", ", phase, taken.count());
  }

  const std::string& summary() const { return summary_; }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::string summary_;
};

void require_matching_tokenizer(const ModelInfo& info) {
  if (!info.media) return;
  const std::string marker = info.media->image_marker();
  if (info.tokenizer->find(marker) != info.media->image_token()) {
    throw LoadError(
        "config.json gives images the token id {}, which is not the tokenizer's id for "
        "{}; check that both belong to one model",
        info.media->image_token(), marker);
  }
}

/// Room for the largest item beside the items of a full step, so that the encoder seldom waits.
int encoder_cache_rows(const PassLimits& limits) {
  return limits.encoder_rows > 0 ? limits.encoder_rows + limits.tokens : 0;
}

Sampling::Config sampling_config(const ModelInfo& info, LogprobsMode mode) {
  using enum LogprobsMode;
  Sampling::Config config{
      .vocabulary = {.size = info.vocabulary, .end_tokens = info.end_tokens},
      .report = {.processed = mode == kProcessedLogprobs || mode == kProcessedLogits,
                 .logits = mode == kRawLogits || mode == kProcessedLogits}};
  for (TokenId token = 0; token < info.tokenizer->size(); ++token) {
    if (info.tokenizer->bytes(token).find_first_not_of(" \t\n\r") == std::string_view::npos) {
      config.vocabulary.blank_tokens.push_back(token);
    }
    config.vocabulary.texts.emplace_back(info.tokenizer->bytes(token));
  }
  config.vocabulary.texts.resize(info.vocabulary);
  return config;
}

/// Values are spelled as Python prints them.
std::vector<std::pair<std::string, std::string>> cache_settings(const EngineOptions& options,
                                                                const SchedulerConfig& config) {
  const std::optional<int64_t>& bytes = options.kv_cache_memory_bytes;
  return {{"block_size", std::to_string(config.layout.block_tokens)},
          {"cache_dtype", options.fp8_cache ? "fp8" : "auto"},
          {"enable_prefix_caching", config.prefix_caching ? "True" : "False"},
          {"gpu_memory_utilization", fmt::format("{}", options.gpu_memory_utilization)},
          {"kv_cache_memory_bytes", bytes ? std::to_string(*bytes) : "None"},
          {"num_gpu_blocks", std::to_string(config.pages)},
          {"prefix_caching_hash_algo", "sha256"}};
}

}  // namespace

std::unique_ptr<Engine> Engine::load(const EngineOptions& options) {
  PhaseClock clock;
  const ModelFiles files = open_model_files(options);
  const auto& [folder, config, text_folder, family, quantization] = files;
  auto tokenizer = std::async(std::launch::async,
                              [&] { return std::make_unique<const Tokenizer>(files.text_folder); });
  clock.end("files");

  OpenDevice device = open_device(options, config);
  const Backend::Traits traits = device.backend->traits();
  const Capacity capacity(options, device.is_gpu, device.backend->memory());
  PassLimits limits = capacity.limits(family->context_length());
  clock.end("device");

  ModelInfo info{.model_type = config.text("model_type"), .vocabulary = family->vocabulary_size()};
  info.max_logprobs =
      options.max_logprobs < 0 ? info.vocabulary : std::min(options.max_logprobs, info.vocabulary);
  std::vector<std::string> markers;
  if (!options.language_model_only) {
    info.media = family->make_media_processor(options.mm_processor_kwargs, limits.context);
  }
  if (info.media) {
    limits.encoder_rows = info.media->max_rows();
    markers.push_back(info.media->image_marker());
    if (!info.media->video_marker().empty()) markers.push_back(info.media->video_marker());
  }
  info.chat_template = ChatTemplate::load(text_folder, options.chat_template, std::move(markers));
  TensorStore tensors(options.dummy_weights ? std::nullopt : std::optional(list_tensors(folder)),
                      family->tensor_names(info.media != nullptr), quantization);
  const Survey survey = survey_model(*family, tensors, limits, traits);
  capacity.require_room(survey);
  info.tokenizer = tokenizer.get();
  info.tokenizer_folder = text_folder;
  require_matching_tokenizer(info);
  read_generation_config(options, config, folder, info);
  info.grammars = GrammarCompiler::create(*info.tokenizer, info.vocabulary, info.end_tokens);
  info.takes_priority = options.priority_scheduling;
  clock.end("checks");

  log::info("Loading {} of {} {} weights on {}", format_bytes(survey.weight_bytes),
            options.dummy_weights ? "random" : "stored", name_of(traits.model_type), traits.name);
  Loader::Shared shared{*device.backend, tensors, limits, options.fp8_cache};
  Model model = family->load(Loader(shared, {}));
  const Runner::Config running{.limits = limits,
                               .layout = plan_cache(shared.cache_needs, traits.block_tokens),
                               .workspace_bytes = survey.workspace_bytes,
                               .encoder_cache_rows = encoder_cache_rows(limits),
                               .sampling = sampling_config(info, options.logprobs_mode)};
  auto runner = std::make_unique<Runner>(*device.backend, std::move(model), running);
  clock.end("weights");

  const Capacity::Cache cache =
      capacity.fit_cache(running.layout, limits, device.backend->memory());
  info.max_model_len = cache.max_model_len;
  runner->start(cache.pages);
  const SchedulerConfig scheduling{.layout = running.layout,
                                   .pages = cache.pages,
                                   .max_sequences = limits.sequences,
                                   .max_step_tokens = limits.tokens,
                                   .encoder_rows = running.encoder_cache_rows,
                                   .prefix_caching = options.enable_prefix_caching,
                                   .chunked_prefill = options.enable_chunked_prefill,
                                   .max_chunk_tokens = options.long_prefill_token_threshold};
  info.cache_settings = cache_settings(options, scheduling);
  clock.end("cache and graphs");

  log::info("Cache: {} in {} pages of {} tokens; context up to {} tokens",
            format_bytes(cache.pages * running.layout.page_bytes), cache.pages, traits.block_tokens,
            cache.max_model_len);
  log::info("Loaded: {}", clock.summary());
  return start_engine({.info = std::move(info),
                       .scheduling = scheduling,
                       .queue_limits = {options.max_num_queued_reqs, options.max_num_queued_tokens},
                       .backend = std::move(device.backend),
                       .runner = std::move(runner),
                       .steps_in_flight = options.async_scheduling ? Runner::kMostInFlight : 1,
                       .seed = options.seed});
}

}  // namespace foveal
