#include "commands/bench/bench_command.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <thread>
#include <utility>

#include "base/log.h"
#include "checkpoint/hub.h"
#include "cli/help.h"
#include "cli/usage_error.h"
#include "commands/bench/bench_flags.h"
#include "commands/bench/report.h"
#include "server/http/listener.h"

namespace foveal::load {
namespace {

struct OpenTokenizer {
  std::optional<std::string> name;  // These are all empty with --skip-tokenizer-init.
  std::filesystem::path folder;
  std::unique_ptr<const Tokenizer> tokenizer;
};

OpenTokenizer open_tokenizer(const TargetOptions& options, const std::string& model) {
  if (options.skip_tokenizer) return {};
  OpenTokenizer open{.name = options.tokenizer.value_or(model)};
  try {
    open.folder = locate_checkpoint(*open.name, {.weights = false});
    open.tokenizer = std::make_unique<const Tokenizer>(open.folder);
  } catch (const LoadError& error) {
    throw LoadError("no tokenizer for {} (--tokenizer names another): {}", quote(*open.name),
                    error.what());
  }
  return open;
}

std::vector<Sample> make_samples(const DatasetOptions& options, const OpenTokenizer& open) {
  switch (options.kind) {
    case DatasetOptions::Kind::kShareGpt:
      return read_sharegpt(options, *open.tokenizer);
    case DatasetOptions::Kind::kCustom:
    case DatasetOptions::Kind::kCustomImage:
      return read_custom(options, open.tokenizer.get(), open.folder);
    default:
      return generate_samples(options, *open.tokenizer);
  }
}

/// Sends copies of `sample` that leave nothing in the prefix cache for the timed requests, if the
/// server knows `cache_salt`. Returns why the first failed if all did, and otherwise nothing.
std::optional<std::string> rehearse(const Target& target, const Sample& sample, int copies,
                                    TrafficOptions traffic) {
  traffic.rate = std::numeric_limits<double>::infinity();
  for (const bool salted : {true, false}) {
    std::vector<Shot> shots(copies);
    for (int i = 0; i < copies; ++i) {
      shots[i] = target.prepare(sample, fmt::format("warmup-{}", i), salted);
    }
    const std::vector<Record> records = play(target, shots, traffic).records;
    if (std::ranges::any_of(records, &Record::succeeded)) break;
    const int status = records.front().status;
    if (!salted || (status != 400 && status != 422)) return records.front().error;
    log::warning("Trying without cache_salt, so the first request may hit the server's cache");
  }
  return std::nullopt;
}

void warm_up(const Target& target, const Sample& sample, const BenchOptions& options) {
  const std::chrono::seconds patience = options.target.ready_timeout;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (patience.count() > 0) {
    const std::optional<std::string> error = rehearse(target, sample, 1, options.traffic);
    if (!error) break;
    if (std::chrono::steady_clock::now() >= deadline) {
      throw Error("{} was not ready within {} s: {}", options.target.endpoint.shown(),
                  patience.count(), *error);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
  if (options.traffic.warmups == 0) return;
  if (const auto error = rehearse(target, sample, options.traffic.warmups, options.traffic)) {
    log::warning("Every warm-up request failed: {}", *error);
  }
}

/// Each open request holds a socket.
void allow_sockets(size_t wanted) {
  constexpr size_t kOtherFiles = 32;
  if (http::raise_open_file_limit() < wanted + kOtherFiles) {
    log::warning("{} requests may be open at once, which is more than `ulimit -n` allows", wanted);
  }
}

/// For servers that report no usage. Without a tokenizer, a chunk counts as a token.
void count_missing_tokens(std::span<Record> records, const Tokenizer* tokenizer) {
  for (Record& record : records) {
    if (!record.succeeded() || record.output_tokens > 0) continue;
    record.output_tokens =
        tokenizer ? std::ssize(tokenizer->encode(record.text, false)) : std::ssize(record.arrivals);
  }
}

void log_failures(std::span<const Record> records) {
  constexpr size_t kMostShown = 10;
  std::map<std::string_view, int> counts;
  for (const Record& record : records) {
    if (record.succeeded()) continue;
    if (counts.size() < kMostShown || counts.contains(record.error)) ++counts[record.error];
  }
  for (const auto& [error, count] : counts) log::error("{} failed: {}", count, error);
}

int bench_serve(const BenchOptions& options) {
  const Target target(options.target);
  const OpenTokenizer open = open_tokenizer(options.target, target.model());
  std::optional<ResultFile> file;
  if (options.report.save) file.emplace(options, target.model(), open.name);

  std::vector<Sample> samples = make_samples(options.dataset, open);
  const Sample first = samples.front();
  std::vector<Shot> shots(samples.size());
  for (size_t i = 0; i < shots.size(); ++i) {
    shots[i] = target.prepare(std::exchange(samples[i], {}), std::to_string(i));
  }
  allow_sockets(
      std::min<size_t>(shots.size(), options.traffic.max_concurrency.value_or(INT32_MAX)));
  warm_up(target, first, options);

  log::info("Sending {} requests to {}", shots.size(), options.target.endpoint.shown());
  Run run = play(target, shots, options.traffic);
  count_missing_tokens(run.records, open.tokenizer.get());
  log_failures(run.records);
  const Figures figures = compute_figures(run.records, options.report);
  std::fputs(format_figures(figures, run.seconds, options.traffic).c_str(), stdout);
  std::fflush(stdout);
  if (file) {
    file->write(run, figures);
    log::info("Saved {}", file->path().string());
  }
  return figures.completed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace foveal::load

namespace foveal {

int run_bench(std::span<const std::string> words) {
  const cli::Command& command = load::bench_serve_command();
  if (cli::printed_help(command, words)) return EXIT_SUCCESS;
  if (words.empty() || words.front().starts_with('-')) {
    throw cli::UsageError("`foveal bench` needs a kind; run `foveal bench serve [flags]`");
  }
  if (words.front() != "serve") {
    throw cli::UsageError("the benchmark {} is not built; only `foveal bench serve` is",
                          quote(words.front()));
  }
  const cli::Settings settings(command, words.subspan(1));
  cli::log_notes(settings.warnings(), settings.without_effect());
  return load::bench_serve(load::read_options(settings));
}

}  // namespace foveal
