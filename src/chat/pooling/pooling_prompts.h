#pragma once

#include <memory>
#include <optional>

#include "chat/pooling/truncation.h"
#include "chat/render/renderer.h"
#include "chat/request/request.h"

namespace foveal {

/// Puts a pooling request's input into the prompt that the model was trained on. Token ids, and
/// text that is already in that prompt, stay as they were sent. Threads may share it.
class PoolingPrompts {
 public:
  /// `model` must outlive it.
  PoolingPrompts(const ModelInfo& model, const ChatOptions& options);

  /// Rewrites `request` for the usual rendering, and makes `params` those of a request without
  /// output tokens. Returns the truncation that is left to do once media is planned, if any. Throws
  /// RequestError, also if the model does not give what is asked for.
  std::optional<PartTruncation> compose(PromptRequest& request, GenerationParams& params) const;

 private:
  void compose_embedding(PromptRequest& request, const PoolingParams& params) const;
  void compose_chat_embedding(PromptRequest& request, const PoolingParams& params) const;
  void compose_score(PromptRequest& request, const PoolingParams& params) const;
  void take_as_sent(PromptRequest& request, const PoolingParams& params) const;
  void make_users_message(PromptRequest& request) const;
  void join(PromptRequest& request, std::vector<Part> parts) const;

  const ModelInfo* model_;
  /// Writes a message's parts one after another, with nothing around them.
  std::shared_ptr<const Renderer> joiner_;
};

}  // namespace foveal
