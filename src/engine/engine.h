#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/time_histogram.h"
#include "engine/options.h"
#include "engine/pooling_info.h"
#include "prompt/media_processor.h"
#include "scheduler/request.h"
#include "scheduler/scheduler.h"
#include "text/grammar/grammar.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// What callers need to make requests of a loaded model. It never changes.
struct ModelInfo {
  std::shared_ptr<const Tokenizer> tokenizer;
  std::filesystem::path tokenizer_folder;
  /// Null if the checkpoint has none. Its markers are the image's, then the video's.
  std::shared_ptr<const ChatTemplate> chat_template;
  std::shared_ptr<const MediaProcessor> media;  // Null if the model takes only text.
  std::shared_ptr<const GrammarCompiler> grammars;
  std::string model_type;  // As in config.json, such as "qwen3_vl_moe".
  /// The cache's settings for display, under vLLM's names, such as {"block_size", "64"}.
  std::vector<std::pair<std::string, std::string>> cache_settings;
  bool prefix_caching = false;
  int64_t cache_tokens = 0;  // The prefix cache's capacity in tokens; 0 if it is off.
  int vocabulary = 0;        // Rows of the embedding.
  int max_model_len = 0;
  int max_logprobs = 0;
  bool reports_logits = false;  // In place of logprobs, by --logprobs-mode.
  int max_drafts = 0;           // Of a sequence in a step; 0 if drafts are off.
  bool takes_priority = false;  // Otherwise a request's priority must be 0.
  std::vector<TokenId> end_tokens;
  /// The generation config's temperature, top_p, top_k, min_p and three penalties.
  SamplingParams default_sampling;
  std::optional<int> default_max_tokens;  // The generation config's max_new_tokens.
  std::optional<PoolingInfo> pooling;     // Unset if the model generates.
};

/// A loaded model and the threads that run it. Any thread may call it.
class Engine {
 public:
  /// Receives a request's updates, in order, on the engine thread: it must only hand them on. The
  /// last has `finish` set, whatever happens, and the sink is released after it.
  using Sink = std::function<void(RequestUpdate)>;

  struct Submission {
    std::shared_ptr<const Prompt> prompt;
    SamplingParams params;
    Sink sink;
    std::optional<int> replica;  // An index into `replicas()`. If unset, the engine chooses.
  };

  /// Throws LoadError.
  static std::unique_ptr<Engine> load(const EngineOptions& options);

  /// Open requests end with an error.
  virtual ~Engine() = default;

  virtual const ModelInfo& info() const = 0;

  /// Throws RequestError, naming the field, unless the request can run: sampling ranges, token ids,
  /// lengths against the context, and media spans against their plans.
  virtual void validate(const Prompt& prompt, const SamplingParams& params) const = 0;

  /// Throws RequestError unless `sequences` more could be queued now, after `pending` others that
  /// are still being prepared: kUnavailable if the queue is full or the engine has stopped, and a
  /// bad value if they would never fit. It reserves nothing.
  virtual void require_room(int64_t sequences, int64_t pending) = 0;

  /// Validates, then queues all of them or none. It also throws as `require_room` does.
  virtual std::vector<RequestId> submit(std::vector<Submission> submissions) = 0;

  /// The request ends with kCancelled, unless it has already ended.
  virtual void cancel(RequestId id) = 0;

  /// Ends every open request with an error, and refuses later ones. Only its owner calls it.
  virtual void stop() = 0;

  /// Forgets all cached prefixes and encoded media, unless a request is running. It waits for the
  /// engine thread, which may take a step, and returns whether it was done.
  virtual bool reset_prefix_cache() = 0;

  /// Why the engine stopped, such as a lost device; empty while it is healthy.
  virtual std::optional<std::string> failure() const = 0;

  /// The scheduler's counts as of the last step, over all replicas.
  virtual SchedulerStats stats() const = 0;

  /// How long the vision encoder ran in each step that had media. Ask each of `replicas()`.
  virtual TimeHistogram encoder_times() const { return {}; }

  /// The data-parallel replicas behind this engine, by rank; itself if it is the only one.
  virtual std::vector<const Engine*> replicas() const { return {this}; }
};

}  // namespace foveal
