#pragma once

#include <string>

#include "chat/options.h"
#include "chat/request/request.h"
#include "engine/engine.h"
#include "server/api/api.h"
#include "server/api/body.h"
#include "server/api/openai/reply_format.h"

namespace foveal {

/// A request to /v1/chat/completions or /v1/completions, in the chat path's terms.
struct GenerationCall {
  PromptRequest prompts;
  GenerationParams params;
  ReplyOptions reply;  // Its request_id is empty unless the body has one.
};

/// Reads OpenAI's request bodies. Errors are RequestErrors that name the field.
class RequestReader {
 public:
  /// `model` and `options` must outlive it.
  RequestReader(const ModelInfo& model, const ChatOptions& chat, const ApiOptions& options);

  GenerationCall chat(Body& body) const;
  GenerationCall completion(Body& body) const;
  PromptRequest tokenization(Body& body) const;

  /// Throws unless the body names a served model, or none.
  void check_model(Body& body) const;

 private:
  GenerationCall common(Body& body) const;
  ToolChoice choose_tools(Body& body, Conversation& conversation) const;

  const ModelInfo* model_;
  const ApiOptions* options_;
  std::string response_role_;
  OutputOptions output_;
  int max_prompts_;
};

/// `id`, unless it is too long to repeat in every chunk.
std::string checked_request_id(std::string_view id, const std::string& field);

}  // namespace foveal
