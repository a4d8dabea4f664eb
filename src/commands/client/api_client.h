#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chat/request/field.h"
#include "net/http.h"

namespace foveal::cli {

/// An error that the server gave in place of a reply, or in the middle of one.
class ApiRefusal : public Error {
 public:
  /// The message is `lead`, then `reason`.
  ApiRefusal(std::string_view lead, int status, std::string field, std::string reason)
      : Error("{}: {}", lead, reason),
        status_(status),
        field_(std::move(field)),
        reason_(std::move(reason)) {}

  int status() const { return status_; }
  const std::string& field() const { return field_; }  // Empty if it names none.
  const std::string& reason() const { return reason_; }

 private:
  int status_;
  std::string field_;
  std::string reason_;
};

/// Talks to a running server that has OpenAI's API. Failures are Errors, harmless to a terminal.
class ApiClient {
 public:
  /// `base` is the URL that routes such as "models" lie under.
  ApiClient(Url base, std::optional<std::string> api_key);

  std::string first_model() const;

  /// Posts `body`, and reports each chunk of the reply until it ends or `cancelled` turns true.
  void stream(std::string_view route, std::string_view body,
              const std::function<void(const Field&)>& on_chunk,
              const std::function<bool()>& cancelled) const;

 private:
  net::Request request_for(std::string_view route) const;
  [[noreturn]] void fail(const net::Response& response) const;
  [[noreturn]] void fail_unanswered(const net::Failure& failure) const;
  [[noreturn]] void fail_unreadable(const RequestError& error) const;

  Url base_;
  std::optional<std::string> api_key_;
};

}  // namespace foveal::cli
