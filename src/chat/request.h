#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/messages.h"
#include "prompt/sampling_params.h"

namespace foveal {

/// A prompt that skips the chat template.
struct PlainPrompt {
  std::variant<std::string_view, std::vector<TokenId>> content;
  std::string field = "prompt";
};

/// What the model is to read: one conversation, or else one or more plain prompts.
struct PromptRequest {
  static constexpr int kToFit = -1;

  std::optional<Conversation> conversation;
  std::vector<PlainPrompt> plain_prompts;
  bool add_special_tokens = false;
  std::optional<int> truncate_prompt_tokens;  // How many to keep, or kToFit.
  bool truncate_right = false;                // Drop the end instead of the start.
  std::string cache_salt;
  bool keep_text = false;  // Fill PreparedPrompt::text.

  /// Keeps alive what the views and pointers above refer to.
  std::shared_ptr<const void> storage;
};

/// What a caller's protocol calls the settings that go by several names, for use in errors.
struct FieldNames {
  std::string max_tokens = "max_tokens";
  std::string logprobs = "logprobs";
  std::string prompt_logprobs = "prompt_logprobs";
};

/// How to continue each prompt.
struct GenerationParams {
  /// As vLLM's users write it: -1 turns `top_k` off, and asks for all `logprobs` or
  /// `prompt_logprobs`. Its `max_tokens` is not read.
  SamplingParams sampling;
  /// Unset: `default_max_tokens`, or else the model's, or else the rest of the context.
  std::optional<int> max_tokens;
  std::optional<int> default_max_tokens;  // Shrinks to fit the context.
  int n = 1;
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  FieldNames names;
};

}  // namespace foveal
