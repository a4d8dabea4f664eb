#pragma once

#include <optional>
#include <string_view>

namespace foveal {

/// What a request asks of a pooling model about its one prompt.
struct PoolingParams {
  enum class Task {
    kEmbed,     // The prompt is a text, token ids or messages.
    kScore,     // The prompt is two messages, of the roles `query` and `document`.
    kClassify,  // The prompt is a reranker's whole prompt, as text or token ids.
  };

  Task task = Task::kEmbed;
  /// Each of these is the model's own where it is unset.
  std::optional<std::string_view> instruction;
  std::optional<bool> add_special_tokens;
  std::optional<bool> use_activation;
  std::optional<int> dimensions;
};

}  // namespace foveal
