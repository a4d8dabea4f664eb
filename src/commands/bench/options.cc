#include "commands/bench/options.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <random>

#include "base/split.h"
#include "base/system.h"
#include "cli/usage_error.h"
#include "commands/bench/figures.h"
#include "net/http.h"

namespace foveal::load {
namespace {

using cli::FlagValue;
using cli::Settings;
using cli::UsageError;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLeastPositive = 1e-6;

std::optional<std::string> text_if_given(const Settings& settings, std::string_view name) {
  const FlagValue* value = settings.find(name);
  return value ? value->optional_text() : std::nullopt;
}

/// A value may be a secret, so none is shown.
Pairs read_pairs(const Settings& settings, std::string_view name, char separator) {
  Pairs pairs;
  const FlagValue* value = settings.find(name);
  if (!value) return pairs;
  for (const std::string_view word : value->texts()) {
    const size_t cut = word.find(separator);
    if (cut == word.npos || trimmed(word.substr(0, cut)).empty()) {
      throw UsageError("word {} of {} must be NAME{}VALUE", pairs.size() + 1, name, separator);
    }
    pairs.emplace_back(trimmed(word.substr(0, cut)), trimmed(word.substr(cut + 1)));
  }
  return pairs;
}

std::vector<std::string> comma_separated(const FlagValue& value) {
  std::vector<std::string> items;
  for (const std::string_view item : split(value.text(), ",")) items.emplace_back(trimmed(item));
  return items;
}

std::string base_url_of(const Settings& settings) {
  if (std::optional<std::string> base = text_if_given(settings, "--base-url")) {
    while (base->ends_with('/')) base->pop_back();
    return *base;
  }
  const std::string host = plain_host(settings["--host"].text());
  const bool is_ipv6 = host.find(':') != host.npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host,
                     settings["--port"].integer(1, 65535));
}

void read_address(const Settings& settings, TargetOptions& target) {
  const std::string usual = target.is_chat ? "/v1/chat/completions" : "/v1/completions";
  const std::string route = text_if_given(settings, "--endpoint").value_or(usual);
  const std::string base = base_url_of(settings);
  const std::string whole = base + route;
  const std::string_view path = std::string_view(whole).substr(0, whole.find('?'));
  if (!route.starts_with('/') || !path.ends_with("completions") ||
      path.ends_with("chat/completions") != target.is_chat) {
    throw UsageError("--backend {} needs an --endpoint such as {}, not {}; {}", target.backend,
                     usual, quote(route), "chat is --backend openai-chat");
  }
  const std::optional<Url> endpoint = Url::parse(whole);
  const std::optional<Url> models =
      Url::parse(base + (base.ends_with("/v1") ? "/models" : "/v1/models"));
  if (!endpoint || !models) {
    throw UsageError("{}", settings.find("--base-url")
                               ? "--base-url must be a URL, such as http://localhost:8000"
                               : "--host must be a name or an address; a URL goes in --base-url");
  }
  target.endpoint = *endpoint;
  target.models = *models;
}

std::string read_fields(const Settings& settings, const BenchOptions& options) {
  using Kind = DatasetOptions::Kind;
  Json fields = Json::object();
  // A checkpoint's default penalty would slow sampling.
  if (!options.target.is_chat) fields["repetition_penalty"] = 1.0;
  const Kind kind = options.dataset.kind;
  if (settings["--ignore-eos"].is_on() || kind == Kind::kRandom || kind == Kind::kRandomMedia) {
    fields["ignore_eos"] = true;
  }
  for (const std::string flag : {"--temperature", "--top-p", "--min-p", "--frequency-penalty",
                                 "--presence-penalty", "--repetition-penalty"}) {
    std::string key = flag.substr(2);
    std::ranges::replace(key, '-', '_');
    if (const FlagValue* value = settings.find(flag)) fields[key] = value->number(-1e9, 1e9);
  }
  if (const FlagValue* value = settings.find("--top-k")) fields["top_k"] = value->integer(-1);
  if (const FlagValue* value = settings.find("--logprobs")) {
    if (options.target.is_chat) fields["logprobs"] = true;
    fields[options.target.is_chat ? "top_logprobs" : "logprobs"] = value->integer(0);
  }
  if (const FlagValue* value = settings.find("--extra-body")) fields.update(value->json_object());
  if (fields.contains("stream") && fields["stream"] != true) {
    throw UsageError("--extra-body cannot turn `stream` off, since tokens are timed as they come");
  }
  return fields.dump();
}

TargetOptions read_target(const Settings& settings) {
  const FlagValue backend = settings["--backend"];
  TargetOptions target{
      .backend = ascii_lowercase(backend.text()),
      .is_chat = backend.choice({"openai-chat", "openai", "vllm"}) == 0,
      .headers = read_pairs(settings, "--header", '='),
      .api_key = environment("OPENAI_API_KEY"),
      .model = text_if_given(settings, "--model"),
      .served_model_name = text_if_given(settings, "--served-model-name"),
      .tokenizer = text_if_given(settings, "--tokenizer"),
      .skip_tokenizer = settings["--skip-tokenizer-init"].is_on(),
      .ready_timeout = std::chrono::seconds(settings["--ready-check-timeout-sec"].integer(0)),
      .request_id_prefix = text_if_given(settings, "--request-id-prefix")
                               .value_or(fmt::format("bench-{:08x}-", std::random_device()())),
  };
  read_address(settings, target);
  const auto require_valid = [](std::string_view source, std::string_view name,
                                std::string_view value) {
    if (net::is_valid_header(name, value)) return;
    throw UsageError("{} holds a character that the header {} cannot carry", source, quote(name));
  };
  for (const auto& [name, value] : target.headers) require_valid("--header", name, value);
  require_valid("--request-id-prefix", "X-Request-Id", target.request_id_prefix);
  require_valid("OPENAI_API_KEY", "Authorization", target.api_key.value_or(""));
  return target;
}

TrafficOptions read_traffic(const Settings& settings) {
  TrafficOptions traffic{
      .rate = settings["--request-rate"].number(kLeastPositive, kInfinity),
      .burstiness = settings["--burstiness"].number(kLeastPositive, kInfinity),
      .warmups = static_cast<int>(settings["--num-warmups"].integer(0, 100'000)),
      .seed = static_cast<uint64_t>(settings["--seed"].integer(0, FlagValue::kMaxInt64)),
      .show_progress = !settings["--disable-tqdm"].is_on() && ::isatty(STDERR_FILENO) == 1,
  };
  if (const FlagValue* most = settings.find("--max-concurrency")) {
    traffic.max_concurrency = most->integer(1);
  }
  return traffic;
}

ReportOptions read_report(const Settings& settings) {
  ReportOptions report{
      .metrics = comma_separated(settings["--percentile-metrics"]),
      .save = settings["--save-result"].is_on() || settings["--append-result"].is_on(),
      .append = settings["--append-result"].is_on(),
      .detailed = settings["--save-detailed"].is_on(),
      .folder = text_if_given(settings, "--result-dir").value_or(""),
      .file_name = text_if_given(settings, "--result-filename"),
      .label = text_if_given(settings, "--label"),
      .metadata = read_pairs(settings, "--metadata", '='),
  };
  for (const std::string& metric : report.metrics) {
    if (!is_latency_name(metric)) {
      FlagValue("--percentile-metrics", {metric})
          .reject("among ttft, tpot, itl, e2el, client_queue_time and e2el_including_client_queue");
    }
  }
  for (const std::string& item : comma_separated(settings["--metric-percentiles"])) {
    report.percentiles.push_back(FlagValue("--metric-percentiles", {item}).number(0, 100));
  }
  for (const auto& [name, limit] : read_pairs(settings, "--goodput", ':')) {
    FlagValue("a name in --goodput", {name}).choice({"ttft", "tpot", "e2el"});
    report.goodput_ms[ascii_lowercase(name)] =
        FlagValue("a limit in --goodput", {limit}).number(0, kInfinity);
  }
  return report;
}

}  // namespace

BenchOptions read_options(const Settings& settings) {
  BenchOptions options{.target = read_target(settings),
                       .traffic = read_traffic(settings),
                       .report = read_report(settings)};
  options.dataset = read_dataset_options(settings, options.target);
  options.dataset.seed = options.traffic.seed;
  options.target.fields = read_fields(settings, options);
  return options;
}

}  // namespace foveal::load
