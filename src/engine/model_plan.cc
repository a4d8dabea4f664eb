#include "engine/model_plan.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "engine/capacity.h"
#include "engine/generation_config.h"

namespace foveal {
namespace {

/// More GPUs than this are not found in one machine.
constexpr int kLargestSuggestedSize = 16;

void require_matching_tokenizer(const Family& family, const Tokenizer& tokenizer) {
  for (const MediaToken& token : family.media_tokens()) {
    if (tokenizer.find(token.spelling) == token.id) continue;
    throw LoadError(
        "config.json gives images the token id {} in {}, which is not the tokenizer's id for "
        "{}; check that both belong to one model",
        token.id, token.key, token.spelling);
  }
}

std::vector<int> sizes_that_split(const Family& family, const ModelPlan& plan,
                                  const Backend::Traits& traits) {
  std::vector<int> sizes;
  for (int size = 1; size <= kLargestSuggestedSize; ++size) {
    TensorStore tensors = plan.tensors;
    try {
      dry_run_model(family, tensors, plan.limits, traits, {.count = size});
      sizes.push_back(size);
    } catch (const SplitError&) {
      continue;
    }
  }
  return sizes;
}

/// Shards differ where a width does not divide, so each rank has its own dry run.
void dry_run_ranks(const Family& family, ModelPlan& plan, std::span<const OpenDevice> devices,
                   bool fp8_cache) {
  const Backend::Traits& traits = devices.front().backend->traits();
  const int ranks = static_cast<int>(devices.size());
  plan.dry_runs.resize(ranks);
  try {
    in_parallel(ranks, [&](int rank) {
      TensorStore tensors = plan.tensors;
      plan.dry_runs[rank] =
          dry_run_model(family, tensors, plan.limits, traits, devices[rank].rank, fp8_cache);
      if (rank == 0) tensors.verify();
    });
  } catch (const SplitError& error) {
    if (ranks == 1) throw;
    throw LoadError("--tensor-parallel-size {} does not suit this model: {}; these sizes do: {}",
                    ranks, error.what(), fmt::join(sizes_that_split(family, plan, traits), ", "));
  }
}

/// Whether to load the checkpoint's MTP head: if it was asked for, or if it has one.
bool wants_mtp(const EngineOptions& options, const Family& family, const ModelPlan& plan) {
  using enum SpeculativeOptions::Method;
  const std::optional<int> layers = family.mtp_layers();
  if (options.speculative.method == kMtp && !layers) {
    throw LoadError(
        "the speculative method is mtp, but this model has no MTP head that foveal reads; {}",
        family.takes_assistant() ? "name its assistant as the model in --speculative-config"
                                 : "leave the method out to draft by n-gram lookup");
  }
  if (!layers || plan.limits.verify_rows == 0) return false;
  if (options.speculative.method != kAuto) return options.speculative.method == kMtp;
  if (options.dummy_weights) return *layers > 0;
  return plan.tensors.peek("mtp.fc.weight") != nullptr ||
         plan.tensors.peek("mtp.pre_fc_norm_hidden.weight") != nullptr;
}

}  // namespace

ModelPlan plan_model(const EngineOptions& options, const ModelFiles& files,
                     std::future<std::unique_ptr<const Tokenizer>> tokenizer,
                     std::span<const OpenDevice> devices) {
  const Family& family = *files.family;
  PassLimits limits = Capacity(options, devices.front()).limits(family.context_length());

  ModelInfo info{.model_type = files.config.text("model_type"),
                 .vocabulary = family.vocabulary_size()};
  info.max_logprobs =
      options.max_logprobs < 0 ? info.vocabulary : std::min(options.max_logprobs, info.vocabulary);
  info.reports_logits = options.logprobs_mode == LogprobsMode::kRawLogits ||
                        options.logprobs_mode == LogprobsMode::kProcessedLogits;
  info.takes_priority = options.priority_scheduling;
  const std::optional<PoolingSetup>& pooling = files.pooling;
  if (pooling) {
    info.pooling = pooling->info;
    info.tokenizer = tokenizer.get();
    limits.pooling = pooling->head_for(*info.tokenizer, info.vocabulary);
    limits.verify_rows = 0;
    limits.decode_tokens = 1;
  }
  std::vector<std::string> markers;
  if (!options.language_model_only) {
    const ProcessorOptions& given = options.mm_processor_kwargs;
    info.media = family.make_media_processor(pooling ? pooling->media_options(given) : given,
                                             limits.context);
  }
  if (info.media) {
    limits.encoder_rows = info.media->max_rows();
    markers.push_back(info.media->image_marker());
    if (!info.media->video_marker().empty()) markers.push_back(info.media->video_marker());
  }
  const bool reranks = pooling && pooling->info.is_reranker();
  if (!reranks || pooling->score_template) {
    info.chat_template = ChatTemplate::load(
        files.text_folder, reranks ? pooling->score_template : options.chat_template,
        std::move(markers));
  }

  const TensorNames names = family.tensor_names(info.media != nullptr);
  TensorStore tensors(options.dummy_weights
                          ? std::nullopt
                          : std::optional(list_tensors(files, limits.verify_rows > 0)),
                      pooling ? pooling->with_head(names) : names, files.quantization);
  ModelPlan plan{std::move(info), limits, std::move(tensors)};
  const auto fit = [&](bool with_drafter) {
    plan.limits.drafter = with_drafter;
    dry_run_ranks(family, plan, devices, options.fp8_cache);
    for (const OpenDevice& device : devices) {
      Capacity(options, device).require_room(plan.dry_runs[device.rank.index]);
    }
  };
  try {
    fit(wants_mtp(options, family, plan));
  } catch (const LoadError& error) {
    if (!plan.limits.drafter || options.speculative.method == SpeculativeOptions::Method::kMtp)
      throw;
    fit(false);
    log::warning("The checkpoint's MTP head is left unloaded, because with it {}", error.what());
  }

  if (!plan.info.tokenizer) plan.info.tokenizer = tokenizer.get();
  plan.info.tokenizer_folder = files.text_folder;
  if (plan.info.media) require_matching_tokenizer(family, *plan.info.tokenizer);
  read_generation_config(options, files.config, files.folder, plan.info);
  plan.info.grammars =
      GrammarCompiler::create(*plan.info.tokenizer, plan.info.vocabulary, plan.info.end_tokens);
  return plan;
}

}  // namespace foveal
