#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/types.h"
#include "chat/request/generation_params.h"
#include "chat/request/messages.h"

namespace foveal {

class Renderer;

/// A prompt that skips the chat template.
struct PlainPrompt {
  std::variant<std::string_view, std::vector<TokenId>> content;
  std::string field = "prompt";
  /// The content has one placeholder for each. A prompt with media is its request's only one.
  std::vector<Part> media;
  const Json* mm_processor_kwargs = nullptr;
};

/// What the model is to read: one conversation, or else one or more plain prompts.
struct PromptRequest {
  static constexpr int kToFit = -1;

  std::optional<Conversation> conversation;
  std::shared_ptr<const Renderer> renderer;  // For the conversation, instead of the service's.
  std::vector<PlainPrompt> plain_prompts;
  bool add_special_tokens = false;
  std::optional<int> truncate_prompt_tokens;  // How many to keep, or kToFit.
  bool truncate_right = false;                // Drop the end instead of the start.
  std::string cache_salt;
  std::string caller;      // Tells apart the holders of API keys; empty where none is needed.
  bool keep_text = false;  // Fill PreparedPrompt::text.

  /// Keeps alive what the views and pointers above refer to.
  std::shared_ptr<const void> storage;
};

}  // namespace foveal
