#include "engine/pooling_setup.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/split.h"
#include "engine/sentence_modules.h"
#include "net/url.h"
#include "text/template/template_files.h"

namespace foveal {
namespace {

using PoolingTask = PoolingOptions::Task;
using PromptStyle = PoolingInfo::Style;

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool is_qwen3_text(const Config& config) { return config.text("model_type", "") == "qwen3"; }
bool is_qwen3_vl(const Config& config) {
  return config.text("model_type", "").starts_with("qwen3_vl");
}

/// Whether the architecture is the class of the config's own `model_type` that ends in `suffix`.
bool has_architecture(const Config& config, std::string_view suffix) {
  std::string name = config.text("model_type", "");
  std::erase(name, '_');
  name += ascii_lowercase(suffix);
  return std::ranges::any_of(config.texts("architectures"), [&](std::string architecture) {
    std::erase(architecture, '_');
    return ascii_lowercase(architecture) == name;
  });
}

bool is_classifier(const Config& config) {
  return has_architecture(config, "ForSequenceClassification");
}

bool has_no_head(const Config& config) {
  return has_architecture(config, "Model") || has_architecture(config, "ForEmbedding");
}

/// The last part of a hub id or a path, or the repository of a snapshot in the hub's cache.
std::string short_model_name(const std::string& model) {
  std::vector<std::string_view> parts = split(model, "/");
  std::erase(parts, "");
  if (parts.empty()) return "";
  const bool is_snapshot = parts.size() > 2 && parts[parts.size() - 2] == "snapshots";
  return ascii_lowercase(is_snapshot ? split(parts[parts.size() - 3], "--").back() : parts.back());
}

bool takes_query_and_document(std::string_view source) {
  return std::ranges::all_of(std::array{"query", "document"}, [&](const char* role) {
    return mentions(source, fmt::format("'{}'", role)) ||
           mentions(source, fmt::format("\"{}\"", role));
  });
}

/// The checkpoint's template for a query and a document, if it has one.
std::optional<std::string> find_score_template(const TemplateFiles& files) {
  for (const auto& [name, source] : files.templates) {
    // A chat template may have such words for tools or citations, but it also shows a user's turn.
    const bool may_chat = name != "reranker" && mentions(source.text, "add_generation_prompt") &&
                          (mentions(source.text, "'user'") || mentions(source.text, "\"user\""));
    if (takes_query_and_document(source.text) && !may_chat) return source.text;
  }
  return std::nullopt;
}

PoolingTask task_of_checkpoint(const EngineOptions& options, const Config& config,
                               const std::optional<SentenceModules>& modules,
                               const std::filesystem::path& folder) {
  if (is_classifier(config) || config.has("classifier_from_token")) return PoolingTask::kScore;
  if (modules && !modules->score_tokens.empty()) return PoolingTask::kScore;
  if (modules && modules->pools) return PoolingTask::kEmbed;
  if (has_no_head(config)) return PoolingTask::kEmbed;
  if (!is_qwen3_text(config) && !is_qwen3_vl(config)) return PoolingTask::kAuto;
  const std::string name = short_model_name(options.model);
  if (mentions(name, "reranker")) return PoolingTask::kScore;
  if (mentions(name, "embedding")) return PoolingTask::kEmbed;

  // A copy under another name, such as a quantized one, often keeps only its templates.
  const TemplateFiles files = read_template_files(folder);
  if (find_score_template(files)) return PoolingTask::kScore;
  const bool embeds = std::ranges::any_of(files.templates, [](const auto& named) {
    return mentions(named.second.text, "Represent the user");
  });
  return embeds ? PoolingTask::kEmbed : PoolingTask::kAuto;
}

void set_up_embedder(const Config& config, PoolingSetup& setup) {
  PoolingInfo& info = setup.info;
  setup.head.kind = PoolingHead::Kind::kHidden;
  if (is_qwen3_text(config)) info.style = PromptStyle::kQwen3Embedding;
  if (is_qwen3_vl(config)) info.style = PromptStyle::kQwen3VlEmbedding;
  info.width =
      (config.has("text_config") ? config.child("text_config") : config).size("hidden_size");
  info.matryoshka_dimensions = config.integers("matryoshka_dimensions");
  info.is_matryoshka = !info.matryoshka_dimensions.empty() ||
                       config.flag("is_matryoshka", info.style != PromptStyle::kPlain);
}

void set_up_score_head(const Config& config, const std::optional<SentenceModules>& modules,
                       PoolingSetup& setup) {
  config.require("method", R"("from_2_way_softmax")", "foveal scores by the logits of two tokens");
  config.child("text_config")
      .require("final_logit_softcapping", "null", "foveal does not cap a reranker's logits");
  config.require("final_logit_softcapping", "null", "foveal does not cap a reranker's logits");
  setup.head.kind = PoolingHead::Kind::kTokens;
  if (config.has("classifier_from_token")) {
    setup.answers = config.texts("classifier_from_token");
    if (setup.answers.size() == 2) return;
    config.refuse("classifier_from_token", R"(it must list two tokens, such as ["no", "yes"])");
  } else if (modules && !modules->score_tokens.empty()) {
    setup.head.tokens = modules->score_tokens;
  } else if (is_classifier(config)) {
    setup.head.kind = PoolingHead::Kind::kClassifier;
    const char* key = config.has("id2label") ? "id2label" : "num_labels";
    if (config.child("id2label").keys().size() == 1 || config.integer("num_labels", 0) == 1) return;
    config.refuse(key,
                  "foveal serves classifiers with one label, as rerankers; for one that answers no "
                  "or yes, set classifier_from_token with --hf-overrides");
  } else {
    setup.answers = {"no", "yes"};
  }
}

/// Qwen's own prompts are built in, since copies of its rerankers often lack their template.
void set_up_score_prompt(const EngineOptions& options, const Config& config,
                         const std::filesystem::path& folder, PoolingSetup& setup) {
  setup.info.style = PromptStyle::kScoreTemplate;
  const TemplateFiles files = read_template_files(folder);
  if (options.chat_template) {
    const auto named = files.templates.find(*options.chat_template);
    setup.score_template =
        named == files.templates.end() ? *options.chat_template : named->second.text;
    if (takes_query_and_document(*setup.score_template)) return;
    throw LoadError(
        "a reranker's --chat-template must show the messages of the roles query and document; "
        "leave it out for the model's own prompt");
  }
  const std::optional<std::string> own = find_score_template(files);
  const bool is_qwens = !own || mentions(*own, "Judge whether the Document meets the requirements");
  if (is_qwens && (is_qwen3_text(config) || is_qwen3_vl(config))) {
    setup.info.style =
        is_qwen3_vl(config) ? PromptStyle::kQwen3VlReranker : PromptStyle::kQwen3Reranker;
  } else if (own) {
    setup.score_template = own;
  } else {
    throw LoadError(
        "foveal does not know this reranker's prompt; give a --chat-template that shows the "
        "messages of the roles query and document");
  }
}

void apply_pooler_config(const PoolingOptions& given, PoolingInfo& info) {
  info.use_activation = given.use_activation.value_or(info.use_activation);
  info.dimensions = given.dimensions;
  try {
    if (info.dimensions) info.check_dimensions(*info.dimensions);
  } catch (const RequestError& error) {
    throw LoadError("--pooler-config: {}", error.what());
  }
}

}  // namespace

PoolingHead PoolingSetup::head_for(const Tokenizer& tokenizer, int vocabulary) const {
  PoolingHead whole = head;
  for (const std::string& answer : answers) {
    const std::optional<TokenId> id = tokenizer.find(answer);
    if (!id) {
      throw LoadError(
          "a reranker answers with the token {}, which this tokenizer lacks; set "
          "classifier_from_token with --hf-overrides",
          quote(answer));
    }
    whole.tokens.push_back(*id);
  }
  for (const TokenId id : whole.tokens) {
    if (id < vocabulary) continue;
    throw LoadError("a reranker answers with the token id {}, but this model has only {} tokens",
                    id, vocabulary);
  }
  return whole;
}

TensorNames PoolingSetup::with_head(TensorNames names) const {
  if (head.kind == PoolingHead::Kind::kHidden) {
    names.skips.push_back({"lm_head.", "an embedding model has no LM head"});
  } else if (head.kind == PoolingHead::Kind::kClassifier) {
    names.aliases.insert(names.aliases.begin(), {"score.", "lm_head."});
  }
  return names;
}

ProcessorOptions PoolingSetup::media_options(const ProcessorOptions& given) const {
  if (info.style != PromptStyle::kQwen3VlEmbedding && info.style != PromptStyle::kQwen3VlReranker) {
    return given;
  }
  constexpr int64_t kTokenPixels = int64_t{32} * 32;
  constexpr int64_t kFramesPerToken = 2;
  ProcessorOptions own{.min_pixels = 4 * kTokenPixels,
                       .max_pixels = 1800 * kTokenPixels,
                       .video_max_pixels = 7680 * kTokenPixels * kFramesPerToken,
                       .fps = 1,
                       .max_frames = 64};
  // A bound that was given must not be contradicted by one that was not.
  own.max_pixels = std::max(*own.max_pixels, given.min_pixels.value_or(0));
  own.min_pixels = std::min(*own.min_pixels, given.max_pixels.value_or(*own.min_pixels));
  own.video_max_pixels = std::max(*own.video_max_pixels, given.video_min_pixels.value_or(0));
  own.max_frames = std::max(*own.max_frames, given.min_frames.value_or(0));
  return own.with(given);
}

std::optional<PoolingSetup> find_pooling(const EngineOptions& options, const Config& config,
                                         const std::filesystem::path& folder) {
  const PoolingOptions& given = options.pooling;
  std::optional<SentenceModules> modules;
  PoolingTask task = given.task;
  if (given.runner != PoolingOptions::Runner::kGenerate) {
    modules = read_sentence_modules(folder);
    if (task == PoolingTask::kAuto) task = task_of_checkpoint(options, config, modules, folder);
  } else if (task != PoolingTask::kAuto) {
    throw LoadError("--runner generate contradicts the pooling task that is given; leave one out");
  }
  if (task == PoolingTask::kAuto && given.runner != PoolingOptions::Runner::kPooling) {
    if (!given.use_activation && !given.dimensions) return std::nullopt;
    throw LoadError("--pooler-config is for a pooling model; pass --runner pooling if this is one");
  }
  config.child("auto_map")
      .require("AutoModel", "null",
               "foveal runs no code from a checkpoint; if that code changes nothing, pass "
               R"(--hf-overrides '{"auto_map": null}')");
  if (options.speculative.method != SpeculativeOptions::Method::kAuto &&
      options.speculative.method != SpeculativeOptions::Method::kNone) {
    throw LoadError("a pooling model generates nothing to draft; leave --speculative-config out");
  }

  PoolingSetup setup;
  if (modules) setup.info.default_prompt = modules->default_prompt;
  if (task == PoolingTask::kScore) {
    set_up_score_head(config, modules, setup);
    set_up_score_prompt(options, config, folder, setup);
  } else {
    set_up_embedder(config, setup);
    // Qwen3-Embedding's own prompt has no use for a template, so one that is given replaces it.
    if (options.chat_template && is_qwen3_text(config)) setup.info.style = PromptStyle::kPlain;
    if (modules && modules->pools) setup.info.use_activation = modules->normalizes;
  }
  apply_pooler_config(given, setup.info);
  return setup;
}

Config without_pooling_architecture(const Config& config) {
  if (!is_classifier(config) && !has_no_head(config)) return config;
  Json content = config.content();
  content.erase("architectures");
  return config.with_content(std::move(content));
}

}  // namespace foveal
