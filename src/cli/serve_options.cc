#include "cli/serve_options.h"

#include <algorithm>

#include "chat/output/parsers/parser_names.h"
#include "cli/flag_table.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kServeUsage = R"(Usage: foveal serve MODEL [flags]

Serves MODEL, a folder or a hub id, through an OpenAI-compatible API.

Flags are spelled as for `vllm serve`. Each switch has a --no- twin, and JSON
can be given key by key, as in --limit-mm-per-prompt.image 4. --help=WORD shows
one group or flag; --help=all adds vLLM's flags that do nothing or are not built.
)";

constexpr int kServerQueuedRequests = 65536;
constexpr int64_t kServerQueuedTokens = int64_t{256} << 20;

void check_combinations(const ServeOptions& options) {
  const OutputOptions& output = options.chat.output;
  try {
    check_parser_names(output);
  } catch (const LoadError& error) {
    throw UsageError("{}", error.what());
  }
  if (output.enable_auto_tool_choice && output.tool_call_parser.empty()) {
    throw UsageError("--enable-auto-tool-choice needs --tool-call-parser, such as hermes");
  }
  const TrafficLogOptions& logging = options.chat.logging;
  if (logging.enable_log_outputs && !logging.enable_log_requests) {
    throw UsageError("--enable-log-outputs needs --enable-log-requests");
  }
}

}  // namespace

Command engine_command(std::string_view name, std::string_view usage,
                       std::span<const FlagGroup> own) {
  Command command{name, usage, {own.begin(), own.end()}, "--model", environment_variables()};
  command.groups.insert(command.groups.end(), engine_flags().begin(), engine_flags().end());
  return command;
}

Command serve_command() { return engine_command("serve", kServeUsage, network_flags()); }

ServeOptions to_serve_options(const Settings& settings) {
  ServeOptions options{.without_effect = settings.without_effect(),
                       .warnings = settings.warnings()};
  for (const auto& [flag, value] : settings.honoured()) {
    if (flag->set) flag->set(options, value);
  }
  if (options.engine.model.empty()) {
    throw UsageError(
        "no model was given; make the first argument a folder or a hub id, such as "
        "HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  check_combinations(options);
  options.api.model_root = options.engine.model;
  if (options.api.served_model_names.empty())
    options.api.served_model_names = {options.engine.model};
  return options;
}

ServeOptions parse_serve_options(std::span<const std::string> words,
                                 std::span<const std::string> variables) {
  ServeOptions options = to_serve_options(Settings(serve_command(), words, variables));
  // Only a server bounds its queue by default: a caller of the library already holds its prompts.
  EngineOptions& engine = options.engine;
  if (!engine.max_num_queued_reqs) {
    engine.max_num_queued_reqs = std::max(kServerQueuedRequests, options.chat.max_n);
  }
  if (!engine.max_num_queued_tokens) engine.max_num_queued_tokens = kServerQueuedTokens;
  // With no key to keep strangers out, the default is loopback.
  if (options.http.host.empty() && !options.api.api_keys.empty())
    options.http.host = http::kEveryInterface;
  // A server's clients must not reach through it into the network that it stands in.
  options.chat.media_access.allow_private_hosts = false;
  return options;
}

std::unique_ptr<Engine> load_engine(const ServeOptions& options) {
  log::set_level(options.log_level);
  set_request_limits(options.limits);
  log_notes(options.warnings, options.without_effect);
  return Engine::load(options.engine);
}

}  // namespace foveal::cli
