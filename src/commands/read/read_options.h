#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/serve_options.h"
#include "commands/client/api_client.h"

namespace foveal::cli {

/// All that `foveal read` was told.
struct ReadOptions {
  std::vector<std::string> paths;
  std::optional<std::filesystem::path> output;  // Unset: standard output.
  bool overwrites = false;
  std::shared_ptr<const std::vector<PageRange>> pages;  // Null: all.
  std::optional<int> max_inflight;

  /// With --url. Of `serve`, only the model's name and the limits on documents then apply.
  std::optional<ApiClient> server;
  ServeOptions serve;

  std::string prompt;
  std::optional<std::string> system_prompt;
  std::string fields;       // The other members of each chat request, as JSON.
  std::string fingerprint;  // Of what decides the text: the model, the prompts and those fields.

  /// The body of the chat request for `part`, a content part as JSON.
  std::string request_body(std::string_view part, bool streams) const;
};

Command read_command();

/// Throws UsageError; and Error if a server must be asked for its model, and does not answer.
ReadOptions parse_read_options(std::span<const std::string> words);

}  // namespace foveal::cli
