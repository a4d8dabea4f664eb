#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "server/api/json_writer.h"
#include "server/api/route.h"
#include "server/api/shared_fields.h"

namespace foveal {

inline constexpr const char* kRequestIdHeader = "X-Request-Id";

/// What the routes share: the server's settings, and the way from a call to the chat path. Its
/// destructor ends the open requests.
class ApiService {
 public:
  ApiService(Engine& engine, const ChatOptions& chat, ApiOptions options);

  Engine& engine() const { return *engine_; }
  const ModelInfo& model() const { return engine_->info(); }
  const ApiOptions& options() const { return options_; }
  const ServerSettings& settings() const { return settings_; }
  ChatService& chat() { return chat_; }
  int open_requests() const { return open_requests_; }

  /// Fills in what the headers say of a request, and has the reply report the load if they ask.
  void identify(Call& call, InferenceRequest& request);

  std::shared_ptr<ReplyListener> listener_for(const Call& call, const ReplyOptions& reply,
                                              std::unique_ptr<ReplyWriter> writer);

  /// The same listener, which counts as an open request until the chat path lets go of it.
  std::shared_ptr<ReplyListener> counted(std::shared_ptr<ReplyListener> listener);

  /// The three above, and then the request is run.
  void generate(Call& call, InferenceRequest request,
                const std::function<std::unique_ptr<ReplyWriter>(ReplyOptions)>& make_writer);

  /// Lays the prompt out, and answers with an object whose members `describe` writes.
  void send_tokens(const Call& call, InferenceRequest request,
                   std::function<void(JsonWriter&, const Prompt&)> describe);

 private:
  Engine* engine_;
  ApiOptions options_;
  ChatOptions chat_options_;
  ServerSettings settings_{&engine_->info(), &chat_options_, &options_};
  std::atomic<int> open_requests_ = 0;
  ChatService chat_;  // Last, so that its tasks end before what they use.
};

}  // namespace foveal
