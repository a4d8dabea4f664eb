#pragma once

#include <chrono>
#include <string>

#include "commands/bench/dataset.h"
#include "commands/bench/options.h"
#include "net/http.h"

namespace foveal::load {

/// A request, ready to send.
struct Shot {
  std::string body;
  std::string id;
  int prompt_tokens = 0;
};

/// The server under load, and how it is addressed.
class Target {
 public:
  /// Asks the server for its model unless `options`, which must outlive this, name one.
  explicit Target(const TargetOptions& options);

  bool is_chat() const { return options_->is_chat; }

  /// Its folder or hub id.
  const std::string& model() const { return model_; }

  /// A `salted` request shares no prefix cache with any other.
  Shot prepare(const Sample& sample, std::string_view name, bool salted = false) const;

  /// It points into `shot`.
  net::Request request_for(const Shot& shot) const;

 private:
  net::Request request_to(const Url& url) const;
  void ask_for_model();

  const TargetOptions* options_;
  std::string model_;
  std::string served_name_;
};

/// The status and the start of the body, fit for a message.
std::string describe_refusal(const net::Response& response);

}  // namespace foveal::load
