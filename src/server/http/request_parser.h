#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/error.h"
#include "server/http/body_budget.h"
#include "server/http/http_server.h"
#include "server/http/wire.h"

namespace foveal::http {

/// Bytes that cannot become a request, and the status that they are refused with.
class ProtocolError : public Error {
 public:
  ProtocolError(int status, std::string_view message) : Error("{}", message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

/// Builds one request from bytes as they arrive.
class RequestParser {
 public:
  /// `options` must outlive it. `budget` may be null.
  explicit RequestParser(const ServerOptions& options,
                         std::shared_ptr<BodyBudget> budget = nullptr);
  ~RequestParser();

  /// Returns how much of `bytes` it used; the rest must come first in the next call.
  /// Throws ProtocolError.
  size_t feed(std::string_view bytes);

  bool has_header() const;
  bool is_done() const;

  /// Whether the client is waiting for "100 Continue" before it sends its body.
  bool expects_continue() const;

  /// These hold what has been read so far.
  Request& request();
  Framing framing() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace foveal::http
