#include "cli/serve_options.h"

#include <algorithm>

#include "chat/output/parsers/parser_names.h"
#include "cli/flag_table.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kServeUsage = R"(Usage: foveal serve MODEL [flags]

Serves MODEL, a folder or a hub id, through an OpenAI-compatible API.
)";

constexpr std::string_view kServeIntroduction = R"(
Examples:
  foveal serve HuggingFaceTB/SmolVLM-256M-Instruct
  foveal serve Qwen/Qwen3-VL-8B-Instruct --max-model-len 32K --api-key KEY
  foveal serve Qwen/Qwen3.5-27B -tp 2 --reasoning-parser qwen3 \
      --enable-auto-tool-choice --tool-call-parser qwen3_coder

The flags that matter most:
  --host, --port             Where to listen; by default loopback, port 8000
  --api-key                  The key that requests must carry
  --served-model-name        The model's name in requests
  --max-model-len            The most tokens of prompt plus output
  --device                   auto, cpu or cuda
  --tensor-parallel-size     The GPUs that the model is split across
  --gpu-memory-utilization   This process's share of each GPU's memory
  --enable-auto-tool-choice  Let the model decide when to call a tool
  --tool-call-parser         How the model writes tool calls
  --reasoning-parser         How the model marks its reasoning
  --mm-processor-kwargs      How images are sized and videos sampled
  --config                   A YAML file of flags

Flags are spelled as for `vllm serve`. Each switch has a --no- twin, and JSON
can be given key by key, as in --limit-mm-per-prompt.image 4. --help=WORD shows
one group or flag; --help=all adds vLLM's flags that do nothing or are not built.
)";

constexpr int kServerQueuedRequests = 65536;
constexpr int64_t kServerQueuedTokens = int64_t{256} << 20;

void check_combinations(const ServeOptions& options, std::vector<std::string>& refusals) {
  const OutputOptions& output = options.chat.output;
  for (const auto name : {&OutputOptions::tool_call_parser, &OutputOptions::reasoning_parser}) {
    OutputOptions one_parser;
    one_parser.*name = output.*name;
    try {
      check_parser_names(one_parser);
    } catch (const LoadError& error) {
      refusals.emplace_back(error.what());
    }
  }
  if (output.enable_auto_tool_choice && output.tool_call_parser.empty()) {
    refusals.emplace_back("--enable-auto-tool-choice needs --tool-call-parser, such as hermes");
  }
  const TrafficLogOptions& logging = options.chat.logging;
  if (logging.enable_log_outputs && !logging.enable_log_requests) {
    refusals.emplace_back("--enable-log-outputs needs --enable-log-requests");
  }
}

}  // namespace

Command engine_command(std::string_view name, std::string_view usage,
                       std::span<const FlagGroup> own) {
  Command command{name, usage, {own.begin(), own.end()}, "--model", environment_variables()};
  for (const std::span<const FlagGroup> groups : {engine_flags(), vllm_flags()}) {
    command.groups.insert(command.groups.end(), groups.begin(), groups.end());
  }
  command.lists_refusals = true;
  return command;
}

Command serve_command() {
  Command command = engine_command("serve", kServeUsage, network_flags());
  command.introduction = kServeIntroduction;
  return command;
}

ServeOptions to_serve_options(const Settings& settings) {
  ServeOptions options{.without_effect = settings.without_effect(),
                       .warnings = settings.warnings()};
  std::vector<std::string> refusals = settings.refusals();
  for (const auto& [flag, value] : settings.honoured()) {
    try {
      if (flag->set) flag->set(options, value);
    } catch (const UsageError& error) {
      refusals.emplace_back(error.what());
    }
  }
  check_combinations(options, refusals);
  refuse_all(refusals);
  if (options.engine.model.empty()) {
    throw UsageError(
        "no model was given; make the first argument a folder or a hub id, such as "
        "HuggingFaceTB/SmolLM2-135M-Instruct");
  }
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
