#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/types.h"
#include "chat/request/generation_params.h"
#include "chat/request/messages.h"
#include "chat/request/reply_options.h"

namespace foveal {

class Renderer;

/// A prompt that skips the chat template.
struct PlainPrompt {
  std::variant<std::string_view, std::vector<TokenId>> content;
  std::string field = "prompt";
  /// `content` has one placeholder for each item. A prompt with media is its request's only prompt.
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
  std::string truncate_field = "truncate_prompt_tokens";
  std::string cache_salt;
  std::string caller;            // Tells apart the holders of API keys; empty where none is needed.
  bool keep_text = false;        // Fill PreparedPrompt::text.
  bool return_media = false;     // Fill PreparedPrompt::media_report,
  bool return_pictures = false;  // with the pictures in it.

  /// Keeps alive what the views and pointers above refer to.
  std::vector<std::shared_ptr<const void>> storage;

  /// Moves `value` into `storage`, so that the request may refer to it.
  template <class T>
  const T& keep(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    storage.push_back(kept);
    return *kept;
  }
};

/// A request as every protocol and the Python package fill it. Its values carry the names that the
/// caller gave them, so an error at any later stage names the caller's own field.
struct InferenceRequest {
  PromptRequest prompts;
  GenerationParams params;
  ReplyOptions reply;
};

}  // namespace foveal
