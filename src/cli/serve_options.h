#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "base/log.h"
#include "chat/options.h"
#include "cli/settings.h"
#include "engine/engine.h"
#include "engine/options.h"
#include "server/api/api.h"
#include "server/http/http_server.h"

namespace foveal::cli {

/// All that the flags and variables say about a model and how to serve it.
struct ServeOptions {
  EngineOptions engine;
  ChatOptions chat;
  ApiOptions api;
  http::ServerOptions http;
  RequestLimits limits;
  std::chrono::milliseconds shutdown_timeout{0};
  log::Level log_level = log::Level::kInfo;

  /// For the log: the flags and variables that were accepted but do nothing here, by name alone.
  std::vector<std::string> without_effect;
  std::vector<std::string> warnings;
};

/// A command that loads a model: `own` flags, then the engine's. A bare word is the model.
Command engine_command(std::string_view name, std::string_view usage,
                       std::span<const FlagGroup> own);

Command serve_command();

/// `settings` are those of an `engine_command`. Throws one UsageError that names every flag and
/// value that is refused.
ServeOptions to_serve_options(const Settings& settings);

/// `words` follow `serve`, and `variables` are NAME=value. Throws UsageError.
ServeOptions parse_serve_options(std::span<const std::string> words,
                                 std::span<const std::string> variables);

/// Sets the log level and the limits, logs the warnings and loads the model. Throws LoadError.
std::unique_ptr<Engine> load_engine(const ServeOptions& options);

}  // namespace foveal::cli
