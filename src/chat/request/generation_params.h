#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/request/pooling_params.h"
#include "prompt/sampling_params.h"
#include "text/grammar/grammar_spec.h"

namespace foveal {

/// What a caller's protocol calls the settings that go by several names, for use in errors.
struct FieldNames {
  std::string max_tokens = "max_tokens";
  std::string logprobs = "logprobs";
  std::string prompt_logprobs = "prompt_logprobs";
  std::string structured_output = "structured_outputs";
  std::string stop = "stop";
  std::string thinking_token_budget = "thinking_token_budget";
};

/// Ends a choice whose last `min_count` patterns of tokens are the same.
struct RepetitionDetection {
  int max_pattern_size = 0;  // 0: off.
  int min_pattern_size = 0;
  int min_count = 0;
};

/// Which of the conversation's tools the model may call, or must.
struct ToolChoice {
  enum class Mode { kNone, kAuto, kRequired, kNamed };

  Mode mode = Mode::kNone;  // With kNone, tools reach the template and nothing else.
  std::string name;         // With kNamed.
  bool parallel = true;     // If false, at most one call.
  std::string field = "tool_choice";

  bool is_forced() const { return mode == Mode::kRequired || mode == Mode::kNamed; }
};

/// What the caller expects the output to be.
using Prediction = std::variant<std::string, std::vector<TokenId>>;

/// How to continue each prompt.
struct GenerationParams {
  /// Until `normalize`, this follows vLLM's conventions: -1 turns `top_k` off, and asks for all
  /// `logprobs` or `prompt_logprobs`. Its `max_tokens` is not read.
  SamplingParams sampling;
  /// Unset: `default_max_tokens`, or else the model's, or else the rest of the context.
  std::optional<int> max_tokens;
  std::optional<int> default_max_tokens;  // Shrinks to fit the context.
  int n = 1;
  bool use_beam_search = false;  // The choices are the best outputs of a search with `n` beams.
  float length_penalty = 1;      // They are ranked by logprob over length to this power.
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  bool detokenize = true;  // If false, deltas carry tokens and no text.
  RepetitionDetection repetition_detection;
  std::optional<GrammarSpec> structured_output;  // Compiled into `sampling.grammar`.
  std::optional<int> thinking_token_budget;
  std::optional<Prediction> prediction;  // Tokenized into `sampling.prediction`.
  bool split_reasoning = false;          // Set reasoning apart from text, given a reasoning parser.
  bool include_reasoning = true;         // If false, that reasoning is dropped.
  ToolChoice tool_choice;
  bool repeats_prompt = false;  // Each choice of the reply will hold its prompt's text or ids.
  size_t echoed_bytes = 0;      // The size of other text that each choice will repeat.
  int stream_interval = 1;      // Tokens gathered into each delta but the first.
  std::optional<int> data_parallel_rank;    // The replica to run on. If unset, the engine chooses.
  std::string request_id;                   // For the log.
  std::string_view request_type = "other";  // These two label the tool parser's metrics.
  bool is_streamed = false;
  FieldNames names;
  std::optional<PoolingParams> pooling;  // If set, nothing is generated.
};

}  // namespace foveal
