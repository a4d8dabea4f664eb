#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "chat/cancellation.h"
#include "chat/metrics/stats_log.h"
#include "chat/options.h"
#include "chat/output/reply.h"
#include "chat/request/request.h"
#include "engine/engine.h"

namespace foveal {

/// The one path from messages or text to replies, whatever the protocol. Any thread may call it;
/// no call blocks, and a request's errors reach only its own callback.
class ChatService {
 public:
  using OnPrompts = std::function<void(std::vector<PreparedPrompt>)>;
  using OnError = std::function<void(std::exception_ptr)>;

  /// Throws LoadError for bad options.
  ChatService(Engine& engine, const ChatOptions& options);

  /// Cancels the open requests and waits for them to end. The engine must still exist.
  ~ChatService();

  /// Continues each prompt `request.params.n` times. All are checked before any is run.
  void generate(InferenceRequest request, std::shared_ptr<Cancellation> cancellation,
                std::shared_ptr<ReplyListener> listener);

  /// Yields the prompts that `generate` would run, even if they exceed the context. Images are
  /// planned, and decoded only if their pictures are asked for.
  void tokenize(InferenceRequest request, std::shared_ptr<Cancellation> cancellation,
                OnPrompts on_prompts, OnError on_error);

  /// The traffic so far, in Prometheus' text format.
  std::string metrics(const std::string& model_name) const;

  /// The load at this moment, over all replicas.
  LoadReading load() const;

  /// Forgets the prepared images and videos, and their uuids. Open requests keep theirs.
  void reset_media_cache();

  /// Runs a caller's own parsing or formatting on the threads that render and tokenize.
  void post(std::function<void()> task);

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace foveal
