#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "server/http/http_server.h"
#include "server/http/wire.h"

namespace foveal::http {

/// One reply on its way from the application's threads, which fill it, to the network thread,
/// which empties it. It holds no socket, so it may outlive the connection and the server.
class Reply final : public Responder {
 public:
  enum class Stage {
    kWaiting,
    kStreaming,
    kComplete,
    kAbandoned,  // The application gave up before the end.
    kOverrun,    // The client fell too far behind.
    kDetached,   // The client left before the end.
  };

  struct Progress {
    Stage stage = Stage::kWaiting;
    int status = 0;  // 0 until the reply begins.
    bool keep_alive = false;
    uint64_t body_bytes = 0;
  };

  /// `wake` asks the network thread to call `take`. It runs under the reply's lock, at most once
  /// between two `take`s, and never after `detach`.
  Reply(Framing framing, Headers extra_headers, size_t max_unsent_bytes,
        std::function<void()> wake);

  /// Returns the application's handle. Dropping its last copy abandons an unfinished reply.
  static std::shared_ptr<Responder> lend(const std::shared_ptr<Reply>& reply);

  void send(Response response) override;
  void begin_stream(int status, Headers headers) override;
  void write(std::string chunk) override;
  void end() override;
  void on_disconnect(std::function<void()> callback) override;

  /// Moves all that is ready to send into `out`.
  Progress take(std::string& out);

  Progress progress();

  /// Why the request was refused; empty if it was not.
  std::string reason();

  /// The connection will close after this reply.
  void make_last();

  /// Adds a keep-alive comment, if this is a stream of server-sent events.
  void write_keep_alive();

  /// Ends an unfinished reply and runs its disconnect callback. The client gets `response` if the
  /// reply has not begun, and otherwise a stream that is cut short.
  void fail(Response response);

  /// Cuts the reply off from its connection. If it was unfinished, its disconnect callback runs.
  void detach();

 private:
  bool is_open() const { return stage_ == Stage::kWaiting || stage_ == Stage::kStreaming; }
  void abandon();
  void wake_once();

  // Each returns the disconnect callback, to be called or destroyed once the lock is released.
  std::function<void()> finish(Stage stage);
  std::function<void()> answer(Response response);

  std::mutex mutex_;
  Framing framing_;
  Headers extra_headers_;
  size_t max_unsent_bytes_;
  size_t largest_chunk_ = 0;
  std::function<void()> wake_;
  std::function<void()> on_disconnect_;
  std::string unsent_;
  Stage stage_ = Stage::kWaiting;
  int status_ = 0;
  uint64_t body_bytes_ = 0;
  std::string reason_;
  bool has_events_ = false;
  bool woken_ = false;
  bool cancelled_ = false;  // If set, a disconnect callback that is registered runs at once.
};

}  // namespace foveal::http
