#include "engine/capacity.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "engine/load_observer.h"

namespace foveal {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;

/// GPU memory that a process holds besides its allocations. Up to kGpuContextBytes of what is in
/// use at start is taken to be its own CUDA context. kGpuLateBytes is kept for graphs and library
/// kernels, which are loaded after the cache is reserved.
constexpr uint64_t kGpuContextBytes = 768 * kMiB;
constexpr uint64_t kGpuLateBytes = 384 * kMiB;

constexpr uint64_t kUsualCpuCacheBytes = 4 * kGiB;

/// Scoring a prompt takes its logits this many rows at a time, or more.
constexpr int kFewestLogitRows = 64;

uint64_t minus(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

bool names_length(const EngineOptions& options) {
  return options.max_model_len && *options.max_model_len != EngineOptions::kLongestThatFits;
}

}  // namespace

Capacity::Capacity(const EngineOptions& options, const OpenDevice& device)
    : options_(options),
      backend_(*device.backend),
      is_gpu_(device.is_gpu),
      ranks_(device.rank.count),
      sharers_(device.sharers),
      at_start_(memory()) {}

MemoryInfo Capacity::memory() const {
  const MemoryInfo all = backend_.memory();
  return {.total_bytes = all.total_bytes / sharers_, .free_bytes = all.free_bytes / sharers_};
}

PassLimits Capacity::limits(int model_context) const {
  PassLimits limits{.context = names_length(options_) ? *options_.max_model_len : model_context};
  if (limits.context > model_context && !options_.allow_long_max_model_len) {
    throw LoadError(
        "--max-model-len is {}, but the model's config allows {}; lower it, extend the "
        "rope with --hf-overrides, or set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
        limits.context, model_context);
  }

  // A CPU takes seconds over a step of thousands of tokens, during which every stream stalls.
  const bool large_gpu = is_gpu_ && at_start_.total_bytes >= 70 * kGiB;
  const int usual_tokens = large_gpu ? 8192 : is_gpu_ ? 2048 : 512;
  const int sequences = options_.max_num_seqs.value_or(large_gpu ? 1024 : 256);
  const int whole_prompt = options_.enable_chunked_prefill ? 0 : limits.context;
  limits.tokens =
      options_.max_num_batched_tokens.value_or(std::max({usual_tokens, sequences, whole_prompt}));
  if (limits.tokens < whole_prompt) {
    throw LoadError(
        "without chunked prefill, --max-num-batched-tokens ({}) must be at least "
        "--max-model-len ({})",
        limits.tokens, limits.context);
  }
  limits.sequences = std::min(sequences, limits.tokens);
  const SpeculativeOptions& speculative = options_.speculative;
  if (speculative.method != SpeculativeOptions::Method::kNone && limits.tokens > 1) {
    limits.decode_tokens = 1 + speculative.drafts.max_drafts;
    limits.verify_rows =
        std::min({limits.tokens, kVerifyRows.back(),
                  std::min(limits.sequences, kVerifyRows.back()) * limits.decode_tokens});
  }
  limits.logit_rows = std::max(limits.batch_sequences(), std::min(limits.tokens, kFewestLogitRows));
  return limits;
}

uint64_t Capacity::usable_bytes() const {
  if (!is_gpu_) return at_start_.free_bytes;
  const uint64_t context = std::min(at_start_.total_bytes - at_start_.free_bytes, kGpuContextBytes);
  const auto share = static_cast<uint64_t>(at_start_.total_bytes * options_.gpu_memory_share());
  const uint64_t allowed =
      options_.kv_cache_memory_bytes ? at_start_.free_bytes : minus(share, context);
  return minus(std::min(allowed, at_start_.free_bytes), kGpuLateBytes);
}

void Capacity::require_room(const DryRun& dry_run) const {
  const uint64_t scratch = sharers_ > 1 ? 0 : minus(at_start_.free_bytes, memory().free_bytes);
  // The host commits a workspace only as far as it is used.
  const uint64_t needed =
      dry_run.weight_bytes +
      (is_gpu_ ? dry_run.workspaces.total() + dry_run.dequantize_bytes + scratch : 0);
  if (options_.observer) options_.observer->on_dry_run(dry_run, needed, usable_bytes());
  if (needed <= usable_bytes()) return;
  const char* remedy = "free some memory, or serve a smaller or a quantized model";
  if (backend_.traits().model_type == DType::kFloat32) {
    remedy = "pass --dtype bfloat16, which halves the weights, or serve a smaller model";
  } else if (is_gpu_ && needed > at_start_.total_bytes) {
    remedy = "raise --tensor-parallel-size, or serve a smaller or a quantized model";
  } else if (is_gpu_) {
    remedy =
        "free the GPU, raise --gpu-memory-utilization or --tensor-parallel-size, or serve a "
        "smaller model";
  }
  throw LoadError(
      "{} needs {} ({} bytes, of which {} are weights), but {} ({} bytes) of the {}'s memory is "
      "available{}; {}",
      ranks_ > 1 ? fmt::format("each of the model's {} ranks", ranks_) : "the model",
      format_bytes(needed), needed, format_bytes(dry_run.weight_bytes),
      format_bytes(usable_bytes()), usable_bytes(), is_gpu_ ? "GPU" : "host",
      sharers_ > 1 ? " to it" : "", remedy);
}

uint64_t Capacity::spare_bytes() const {
  const uint64_t free = memory().free_bytes;
  if (!is_gpu_ || options_.kv_cache_memory_bytes) return free;
  return minus(usable_bytes(), minus(at_start_.free_bytes, free));
}

uint64_t Capacity::cache_bytes(uint64_t for_longest_request) const {
  const uint64_t spare = spare_bytes();
  if (options_.kv_cache_memory_bytes) {
    const auto wanted = static_cast<uint64_t>(*options_.kv_cache_memory_bytes);
    if (wanted > spare) {
      throw LoadError(
          "--kv-cache-memory-bytes asks for {}, but {} is free beside the model; lower it",
          format_bytes(wanted), format_bytes(spare));
    }
    return wanted;
  }
  if (is_gpu_) return spare;
  return std::min(std::max(kUsualCpuCacheBytes / sharers_, for_longest_request), spare / 2);
}

Capacity::Cache Capacity::fit_cache(const CacheLayout& layout, const PassLimits& limits) const {
  const auto pages_for = [&](int tokens) {
    return 1 + layout.pages_to_finish(tokens, limits.tokens);  // With the scratch page.
  };
  const uint64_t needed = pages_for(limits.context) * layout.page_bytes;
  const uint64_t bytes = cache_bytes(needed);

  // Pages past this many would cost a tiny model more in bookkeeping than it could ever use.
  constexpr uint64_t kMostPages = 1 << 20;
  const uint64_t most = std::max<uint64_t>(kMostPages, pages_for(limits.context));
  const int pages = static_cast<int>(std::min(bytes / layout.page_bytes, most));
  const auto lengths = std::views::iota(1, limits.context + 1);
  const auto fits = [&](int tokens) { return pages_for(tokens) <= pages; };
  const auto longest =
      static_cast<int>(std::ranges::partition_point(lengths, fits) - lengths.begin());
  if (longest == limits.context) return {pages, longest};

  const char* remedy = is_gpu_ && !options_.kv_cache_memory_bytes ? "--gpu-memory-utilization"
                                                                  : "--kv-cache-memory-bytes";
  if (names_length(options_) || longest < layout.block_tokens) {
    throw LoadError(
        "a context of {} tokens needs {} ({} bytes) of cache, but there is {}, enough for {} "
        "tokens; lower --max-model-len or raise {}",
        limits.context, format_bytes(needed), needed, format_bytes(bytes), longest, remedy);
  }
  log::warning(
      "The cache of {} holds a context of {} tokens, not the model's {}; raise {} for more",
      format_bytes(bytes), longest, limits.context, remedy);
  return {pages, longest};
}

}  // namespace foveal
