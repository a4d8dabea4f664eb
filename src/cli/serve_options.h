#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/log.h"
#include "chat/options.h"
#include "engine/options.h"
#include "server/api/api.h"
#include "server/http/http_server.h"

namespace foveal::cli {

/// All that `foveal serve` is told.
struct ServeOptions {
  EngineOptions engine;
  ChatOptions chat;
  ApiOptions api;
  http::ServerOptions http;
  log::Level log_level = log::Level::kInfo;

  /// For the log: the flags and variables that were accepted but do nothing here, by name alone.
  std::vector<std::string> without_effect;
  std::vector<std::string> warnings;
};

/// `words` follow `serve`, and `variables` are NAME=value. The command line beats the file of
/// `--config`, which beats the variables. Throws UsageError.
ServeOptions parse_serve_options(std::span<const std::string> words,
                                 std::span<const std::string> variables);

}  // namespace foveal::cli
