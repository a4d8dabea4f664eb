#include "commands/batch/batch_command.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <utility>

#include "base/system.h"
#include "cli/help.h"
#include "cli/serve_options.h"
#include "cli/usage_error.h"
#include "commands/batch/batch_runner.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kBatchUsage = R"(Usage: foveal run-batch MODEL -i INPUT -o OUTPUT [flags]

Runs a file of requests in OpenAI's batch format, and writes one line for each,
in the same order. A request that fails gets an error line, and the rest go on.
Each result is saved as it finishes, so --resume can go on with a stopped run.
--help=WORD shows one group or flag.
)";

constexpr Flag kBatchFlags[] = {
    {"--input-file -i", kValue, kHonour, "",
     "The requests: a path, a URL to GET, or - for standard input."},
    {"--output-file -o", kValue, kHonour, "",
     "The results: a path, a URL to PUT, or - for standard output."},
    {"--resume", kSwitch, kHonour, "false",
     "Keep the results that succeeded in the output file, and run the other requests."},
    {"--overwrite", kSwitch, kHonour, "false", "Replace an output that is not empty."},
    {"--output-tmp-dir", kValue, kHonour, "",
     "The folder for the local copy of a pipe or a URL. By default, TMPDIR."},
    {"--max-inflight", kInteger, kHonour, "",
     "The most requests open at once. By default, 256 more than the engine runs."},
    {"--enable-metrics", kSwitch, kHonour, "false", "Serve /metrics while the batch runs."},
    {"--host --url", kValue, kHonour, "",
     "The address for /metrics. By default, FOVEAL_HOST or else loopback."},
    {"--port", kInteger, kHonour, "8000", "The port for /metrics; 0 for any free one."},
};

constexpr FlagGroup kBatchGroups[] = {{"Batch", kBatchFlags}};

BatchPlace read_place(const Settings& settings, std::string_view flag, const char* device) {
  const FlagValue value = settings[flag];
  const std::string& text = value.text();
  const FlagValue* scratch = settings.find("--output-tmp-dir");
  BatchPlace place{.scratch = scratch ? scratch->text() : environment("TMPDIR").value_or("/tmp")};
  if (text.find("://") < text.find('/')) {
    place.url = Url::parse(text);
    // The text is not repeated, since a URL may be signed.
    if (!place.url) throw UsageError("{} must be a path, or an http or https URL", value.label());
    return place;
  }
  place.is_standard_stream = text == "-" || text == device;
  place.path = place.is_standard_stream ? device : text;
  return place;
}

void refuse_one_place_for_both(const BatchPlace& input, const BatchPlace& output) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const bool same = input.url && output.url ? input.url->text() == output.url->text()
                                            : fs::is_regular_file(input.path, ignored) &&
                                                  fs::equivalent(input.path, output.path, ignored);
  if (same) throw UsageError("-o would overwrite the input; give it another name");
}

BatchOutput::Existing read_existing(const Settings& settings) {
  const bool resumes = settings["--resume"].is_on();
  const bool overwrites = settings["--overwrite"].is_on();
  if (resumes && overwrites) {
    throw UsageError("--resume keeps earlier results and --overwrite drops them; give only one");
  }
  if (resumes) return BatchOutput::Existing::kResume;
  return overwrites ? BatchOutput::Existing::kOverwrite : BatchOutput::Existing::kRefuse;
}

std::unique_ptr<http::Server> bind_metrics(const Settings& settings,
                                           const std::string& usual_host) {
  const FlagValue* host = settings.find("--host");
  const http::ServerOptions options{.host = host ? host->text() : usual_host,
                                    .port = static_cast<int>(settings["--port"].integer(0, 65535)),
                                    .max_body_bytes = 1,
                                    .access_log = false};
  return settings["--enable-metrics"].is_on() ? std::make_unique<http::Server>(options) : nullptr;
}

/// Every path gives the metrics, as with Prometheus' own server, so no other route can be reached.
http::Handler only_metrics(const http::Handler& api) {
  return {.handle =
              [api](const http::Request&, std::shared_ptr<http::Responder> responder) {
                api.handle({.method = "GET", .path = "/metrics"}, std::move(responder));
              },
          .refuse = api.refuse};
}

ServeOptions batch_options(const Settings& settings) {
  ServeOptions options = to_serve_options(settings);
  options.api.api_keys.clear();
  options.api.enable_request_id_headers = true;
  // BatchRunner bounds the open requests itself, so the engine must not refuse any with 503.
  options.engine.max_num_queued_reqs.reset();
  options.engine.max_num_queued_tokens.reset();
  return options;
}

/// `run` fills the output. Returns the exit status.
int complete_batch(BatchOutput& output, const std::function<void(const StopSignals&)>& run) {
  const auto start = std::chrono::steady_clock::now();
  output.start();
  int status = EXIT_FAILURE;
  try {
    {
      const StopSignals signals;
      try {
        run(signals);
      } catch (const Error&) {
        if (signals.received()) status = signals.exit_status();
        throw;
      }
      output.sort();
    }
    output.deliver();
  } catch (const std::exception& error) {
    fmt::print(stderr, "foveal: {}; {}\n", error.what(), output.abandon());
    return status;
  }
  const int64_t total = output.succeeded() + output.failed();
  log::info("Wrote {} results to {} in {:.1f} s", total, output.name(),
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (output.failed() == 0) return EXIT_SUCCESS;
  const std::string failures = fmt::format(
      "{} of {} requests failed; their lines say why under \"error\"", output.failed(), total);
  if (output.succeeded() == 0) throw Error("{}", failures);
  log::warning("{}", failures);
  return EXIT_SUCCESS;
}

}  // namespace

int run_batch(std::span<const std::string> words) {
  const Command command = engine_command("run-batch", kBatchUsage, kBatchGroups);
  if (printed_help(command, words)) return EXIT_SUCCESS;
  const Settings settings(command, words, read_environment());
  const BatchPlace source = read_place(settings, "--input-file", "/dev/stdin");
  const BatchPlace destination = read_place(settings, "--output-file", "/dev/stdout");
  refuse_one_place_for_both(source, destination);
  const BatchOutput::Existing existing = read_existing(settings);
  const ServeOptions options = batch_options(settings);
  std::optional<int> max_inflight;
  if (const FlagValue* given = settings.find("--max-inflight")) max_inflight = given->integer(1);

  // A closed pipe or a limit on file size is then an error of the write, which can be reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  // Declared first, since every copy of the handler must go before the engine does.
  std::unique_ptr<Engine> engine;
  const std::unique_ptr<http::Server> metrics = bind_metrics(settings, options.http.host);
  set_request_limits(options.limits);
  BatchInput input(source, options.http.max_body_bytes);
  BatchOutput output(destination, existing, input.keys());
  if (existing == BatchOutput::Existing::kResume && output.missing() == 0) {
    return complete_batch(output, [](const StopSignals&) {});
  }
  engine = load_engine(options);
  const http::Handler api = make_api(*engine, options.chat, options.api);
  if (metrics) {
    metrics->start(only_metrics(api));
    log::info("Serving {}/metrics", metrics->address());
  }
  BatchRunner runner(*engine, api, max_inflight);
  return complete_batch(output, [&](const StopSignals& signals) {
    log::info("Running {} requests", output.missing());
    BatchProgress progress(output.missing(),
                           !destination.is_standard_stream || !isatty(STDOUT_FILENO));
    runner.run(input, output, progress, signals);
  });
}

}  // namespace foveal::cli
