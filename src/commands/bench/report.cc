#include "commands/bench/report.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace foveal::load {
namespace {

namespace fs = std::filesystem;

bool holds_data(const fs::path& path) {
  std::error_code not_a_file;
  return fs::file_size(path, not_a_file) > 0 && !not_a_file;
}

/// Copies the file to the first free name of NAME.~1~, NAME.~2~ and so on, as `cp --backup` does.
void back_up(const fs::path& path) {
  const std::string name = fs::canonical(path).string();
  std::string backup;
  for (int number = 1; fs::exists(backup = fmt::format("{}.~{}~", name, number));) ++number;
  fs::copy_file(path, backup);
  log::info("Kept the earlier result as {}", quote(backup, 400));
}

std::string local_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &parts));
  return text.data();
}

std::string usual_file_name(const BenchOptions& options, std::string_view model,
                            std::string_view date) {
  const TrafficOptions& traffic = options.traffic;
  const bool is_whole = std::isfinite(traffic.rate) && traffic.rate == std::floor(traffic.rate);
  while (model.ends_with('/')) model.remove_suffix(1);
  return fmt::format(
      "{}-{}{}qps{}-{}-{}.json", options.report.label.value_or(options.target.backend),
      traffic.rate, is_whole ? ".0" : "",
      traffic.max_concurrency ? fmt::format("-concurrency{}", *traffic.max_concurrency) : "",
      model.substr(model.rfind('/') + 1), date);
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json finite_or_word(double value) { return std::isinf(value) ? Json("inf") : Json(value); }

void add_requests(std::span<const Record> records, bool detailed, Json& result) {
  const auto add = [&](const char* key, const auto& value_of) {
    Json& list = result[key] = Json::array();
    for (const Record& record : records) list.push_back(value_of(record));
  };
  add("latencies",
      [](const Record& r) { return r.arrivals.empty() ? 0 : r.arrivals.back() - r.sent; });
  add("queue_times", [](const Record& r) { return r.sent - r.due; });
  if (!detailed) return;
  add("input_lens", [](const Record& r) { return r.prompt_tokens; });
  add("output_lens", [](const Record& r) { return r.succeeded() ? r.output_tokens : 0; });
  add("start_times", [](const Record& r) { return r.sent; });
  add("ttfts",
      [](const Record& r) { return r.arrivals.empty() ? 0 : r.arrivals.front() - r.sent; });
  add("itls", [](const Record& r) {
    Json gaps = Json::array();
    for (size_t i = 1; i < r.arrivals.size(); ++i)
      gaps.push_back(r.arrivals[i] - r.arrivals[i - 1]);
    return gaps;
  });
  add("generated_texts", [](const Record& r) { return r.text; });
  add("errors", [](const Record& r) { return r.error; });
}

void add_figures(const Figures& figures, double seconds, Json& result) {
  result["duration"] = seconds;
  result["completed"] = figures.completed;
  result["failed"] = figures.failed;
  result["total_input_tokens"] = figures.input_tokens;
  result["total_output_tokens"] = figures.output_tokens;
  result["request_throughput"] = figures.completed / seconds;
  result["request_goodput"] = figures.good ? Json(*figures.good / seconds) : Json();
  result["output_throughput"] = figures.output_tokens / seconds;
  result["total_token_throughput"] = (figures.input_tokens + figures.output_tokens) / seconds;
  result["max_output_tokens_per_s"] = static_cast<double>(figures.peak_chunks);
  result["max_concurrent_requests"] = figures.peak_requests;
  for (const Latency& latency : figures.latencies) {
    result[fmt::format("mean_{}_ms", latency.key)] = latency.mean;
    result[fmt::format("median_{}_ms", latency.key)] = latency.median;
    result[fmt::format("std_{}_ms", latency.key)] = latency.deviation;
    for (const auto& [percent, value] : latency.percentiles) {
      result[fmt::format("p{}_{}_ms", percent, latency.key)] = value;
    }
  }
}

}  // namespace

std::string format_figures(const Figures& figures, double seconds, const TrafficOptions& traffic) {
  std::string text = fmt::format("{:=^50}\n", " Serving Benchmark Result ");
  const auto count = [&](std::string_view label, int64_t value) {
    text += fmt::format("{:<40} {:<10}\n", label, value);
  };
  const auto number = [&](std::string_view label, double value) {
    text += fmt::format("{:<40} {:<10.2f}\n", label, value);
  };
  count("Successful requests:", figures.completed);
  count("Failed requests:", figures.failed);
  if (traffic.max_concurrency) count("Maximum request concurrency:", *traffic.max_concurrency);
  if (std::isfinite(traffic.rate)) number("Request rate configured (RPS):", traffic.rate);
  number("Benchmark duration (s):", seconds);
  count("Total input tokens:", figures.input_tokens);
  count("Total generated tokens:", figures.output_tokens);
  number("Request throughput (req/s):", figures.completed / seconds);
  if (figures.good) number("Request goodput (req/s):", *figures.good / seconds);
  number("Output token throughput (tok/s):", figures.output_tokens / seconds);
  number("Peak output token throughput (tok/s):", figures.peak_chunks);
  number("Peak concurrent requests:", figures.peak_requests);
  number("Total token throughput (tok/s):",
         (figures.input_tokens + figures.output_tokens) / seconds);
  for (const Latency& latency : figures.latencies) {
    text += fmt::format("{:-^50}\n", latency.title);
    number(fmt::format("Mean {} (ms):", latency.name), latency.mean);
    number(fmt::format("Median {} (ms):", latency.name), latency.median);
    for (const auto& [percent, value] : latency.percentiles) {
      number(fmt::format("P{} {} (ms):", percent, latency.name), value);
    }
  }
  return text + fmt::format("{:=^50}\n", "");
}

ResultFile::ResultFile(const BenchOptions& options, std::string model,
                       std::optional<std::string> tokenizer)
    : options_(&options),
      model_(std::move(model)),
      tokenizer_(std::move(tokenizer)),
      date_(local_date()) {
  const ReportOptions& report = options.report;
  path_ = report.folder / report.file_name.value_or(usual_file_name(options, model_, date_));
  const fs::path folder = fs::absolute(path_).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (std::error_code ignored; fs::is_directory(path_, ignored)) {
    error = std::make_error_code(std::errc::is_a_directory);
  } else if (!error && ::access(path_.c_str(), W_OK) != 0 &&
             (errno != ENOENT || ::access(folder.c_str(), W_OK) != 0)) {
    error.assign(errno, std::generic_category());
  }
  if (error) {
    throw LoadError("cannot write {}: {}; change --result-dir or --result-filename",
                    quote(path_.string(), 400), error.message());
  }
  if (!report.append && holds_data(path_) &&
      ::access(fs::canonical(path_).parent_path().c_str(), W_OK) != 0) {
    throw LoadError(
        "{} is not empty, and its folder cannot take a backup; pass --append-result, or change "
        "--result-filename",
        quote(path_.string(), 400));
  }
}

void ResultFile::write(const Run& run, const Figures& figures) const {
  const auto& [target, traffic, dataset, report] = *options_;
  Json result{{"date", date_},
              {"endpoint_type", target.backend},
              {"backend", target.backend},
              {"label", or_null(report.label)},
              {"model_id", model_},
              {"tokenizer_id", or_null(tokenizer_)},
              {"num_prompts", run.records.size()}};
  for (const auto& [key, value] : report.metadata) result[key] = value;
  result["request_rate"] = finite_or_word(traffic.rate);
  result["burstiness"] = finite_or_word(traffic.burstiness);
  result["max_concurrency"] = or_null(traffic.max_concurrency);
  add_figures(figures, run.seconds, result);
  add_requests(run.records, report.detailed, result);

  // Lines are parted, not ended, by newlines, so that vLLM's client can append to the same file.
  const bool follows = report.append && holds_data(path_);
  if (!report.append && holds_data(path_)) back_up(path_);
  std::ofstream file(path_, report.append ? std::ios::app : std::ios::trunc);
  file << (follows ? "\n" : "") << result.dump(-1, ' ', false, Json::error_handler_t::replace);
  file.close();
  if (!file) throw Error("cannot write {}: {}", quote(path_.string(), 400), std::strerror(errno));
}

}  // namespace foveal::load
