#include "engine/load_replica.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/parallel.h"
#include "engine/capacity.h"
#include "engine/kernel_guard.h"

namespace foveal {
namespace {

/// As in vLLM. A CPU has no default, since it may be slow without being lost.
constexpr std::chrono::seconds kUsualGpuTimeout{300};

/// The gap between a stream's tokens that a prompt beside it may cause. A CPU's steps are kept
/// short by their token budget instead.
constexpr double kPacedGpuStepSeconds = 0.025;

/// The encoder's part of such a step.
constexpr double kGpuSliceSeconds = 0.017;
constexpr double kCpuSliceSeconds = 0.5;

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
                                                                const SchedulerConfig& config,
                                                                int context) {
  const std::optional<int64_t>& bytes = options.kv_cache_memory_bytes;
  // How many sequences of the greatest length fit beside the scratch page.
  const double sequences =
      (config.pages - 1.0) /
      std::max(config.layout.pages_to_finish(context, config.max_step_tokens), 1);
  return {{"block_size", std::to_string(config.layout.block_tokens)},
          {"cache_dtype", options.fp8_cache ? "fp8" : "auto"},
          {"enable_prefix_caching", config.prefix_caching ? "True" : "False"},
          {"gpu_memory_utilization", fmt::format("{}", options.gpu_memory_share())},
          {"kv_cache_max_concurrency", fmt::format("{:.2f}", sequences)},
          {"kv_cache_memory_bytes", bytes ? std::to_string(*bytes) : "None"},
          {"kv_cache_size_tokens", fmt::format("{:.0f}", sequences * context)},
          {"num_gpu_blocks", std::to_string(config.pages)},
          {"prefix_caching_hash_algo", "sha256"}};
}

DraftConfig draft_config(const EngineOptions& options, const ModelPlan& plan) {
  DraftConfig config = options.speculative.drafts;
  config.max_drafts = plan.limits.decode_tokens - 1;
  config.max_rows = plan.limits.verify_rows;
  config.vocabulary = plan.info.vocabulary;
  config.has_drafter = plan.limits.drafter;
  if (config.max_drafts > 0) {
    log::info("Drafts: up to {} tokens a step, by {}n-gram lookup", config.max_drafts,
              config.has_drafter ? "the MTP head and " : "");
  }
  if (config.max_drafts > 0 && !config.synthetic_rates.empty()) {
    log::warning(
        "Synthetic acceptance keeps drafts whatever the model samples, so replies are wrong text; "
        "use it only to measure speed");
  }
  return config;
}

/// The formats of the weights that stay quantized.
std::set<std::string> quantized_formats(const KernelSpecs& kernels) {
  std::set<std::string> formats;
  for (const auto& [key, op] : kernels.ops()) {
    if (const auto* gemm = std::get_if<KernelSpecs::Gemm>(&op)) {
      formats.insert(gemm->spec.weight.format().describe());
    } else if (const auto* experts = std::get_if<Experts::Spec>(&op)) {
      formats.insert(experts->routed.front().down.format().describe());
    }
  }
  formats.erase("");
  return formats;
}

void announce(const EngineOptions& options, const DryRun& dry_run, const OpenDevice& device) {
  const Backend::Traits& traits = device.backend->traits();
  const Rank& rank = device.rank;
  log::info("Loading {} of {} {} weights on {}{}", format_bytes(dry_run.weight_bytes),
            options.dummy_weights ? "random" : "stored", name_of(traits.model_type), traits.name,
            rank.count > 1 ? fmt::format(" for rank {} of {}", rank.index, rank.count) : "");
  const std::set<std::string> formats = quantized_formats(dry_run.kernels);
  if (rank.index == 0 && !formats.empty()) log::info("Quantized as {}", fmt::join(formats, "; "));
}

}  // namespace

EngineParts load_replica(const EngineOptions& options, const Family& family, const ModelPlan& plan,
                         std::vector<OpenDevice> devices, PhaseClock clock) {
  const int ranks = static_cast<int>(devices.size());
  const PassLimits& limits = plan.limits;
  std::vector<Capacity> capacities;
  capacities.reserve(ranks);
  for (const OpenDevice& device : devices) capacities.emplace_back(options, device);
  in_parallel(ranks, [&](int rank) {
    verify_kernels(options, devices[rank], plan.dry_runs[rank].kernels);
  });
  clock.end("kernels");
  for (const OpenDevice& device : devices) {
    const DryRun& dry_run = plan.dry_runs[device.rank.index];
    capacities[device.rank.index].require_room(dry_run);
    announce(options, dry_run, device);
  }

  const Sampling::Config sampling = sampling_config(plan.info, options.logprobs_mode);
  const int block_tokens = devices.front().backend->traits().block_tokens;
  CacheLayout layout;  // Ranks hold equally many heads, so all have the same.
  std::vector<RankGroup::Member> members(ranks);
  in_parallel(ranks, [&](int index) {
    Backend& backend = *devices[index].backend;
    TensorStore tensors = plan.tensors;
    Loader::Shared shared{backend, tensors, limits, options.fp8_cache};
    Model model = family.load(Loader(shared, devices[index].rank));
    const Runner::Config config{.limits = limits,
                                .layout = plan_cache(shared.cache_needs, block_tokens),
                                .rank = devices[index].rank,
                                .workspaces = plan.dry_runs[index].workspaces,
                                .encoder_cache_rows = encoder_cache_rows(limits)};
    if (index == 0) layout = config.layout;
    members[index].runner = std::make_unique<Runner>(backend, std::move(model), config, sampling);
  });
  clock.end("weights");

  for (int index = 0; index < ranks; ++index) {
    members[index].backend = std::move(devices[index].backend);
    members[index].collective = std::move(devices[index].collective);
  }
  std::optional<std::chrono::milliseconds> timeout = options.step_timeout;
  if (!timeout && devices.front().is_gpu) timeout = kUsualGpuTimeout;
  auto rank_group = std::make_unique<RankGroup>(std::move(members), timeout);
  rank_group->connect();
  if (ranks > 1) clock.end("connections");

  const Capacity& tightest = *std::ranges::min_element(capacities, {}, &Capacity::spare_bytes);
  const Capacity::Cache cache = tightest.fit_cache(layout, limits);
  rank_group->start(cache.pages);
  const SchedulerConfig scheduling{
      .layout = layout,
      .pages = cache.pages,
      .max_sequences = limits.sequences,
      .max_step_tokens = limits.tokens,
      .encoder_rows = encoder_cache_rows(limits),
      .prefix_caching = options.enable_prefix_caching,
      .chunked_prefill = options.enable_chunked_prefill,
      .max_chunk_tokens = options.long_prefill_token_threshold,
      .drafts = draft_config(options, plan),
      .paced_step_seconds = devices.front().is_gpu ? kPacedGpuStepSeconds : 0,
      .encoder_slice_seconds = devices.front().is_gpu ? kGpuSliceSeconds : kCpuSliceSeconds};
  ModelInfo info = plan.info;
  info.max_model_len = cache.max_model_len;
  info.cache_settings = cache_settings(options, scheduling, cache.max_model_len);
  info.max_drafts = scheduling.drafts.max_drafts;
  info.prefix_caching = scheduling.prefix_caching;
  info.cache_tokens = options.enable_prefix_caching ? int64_t{cache.pages} * block_tokens : 0;
  clock.end("cache and graphs");

  log::info("Cache: {}{} in {} pages of {} tokens; context up to {} tokens",
            format_bytes(cache.pages * layout.page_bytes), ranks > 1 ? " on each rank" : "",
            cache.pages, block_tokens, cache.max_model_len);
  if (info.pooling) {
    log::info("It runs as {}; --runner and --convert choose otherwise",
              info.pooling->is_reranker() ? "a reranker" : "an embedding model");
  }
  log::info("Loaded: {}", clock.summary());
  return {.info = std::move(info),
          .scheduling = scheduling,
          .queue_limits = {options.max_num_queued_reqs, options.max_num_queued_tokens},
          .rank_group = std::move(rank_group),
          .steps_in_flight = options.async_scheduling ? Runner::kMostInFlight : 1,
          .seed = options.seed};
}

}  // namespace foveal
