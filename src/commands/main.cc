#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "cli/help.h"
#include "cli/serve.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"
#include "commands/batch/batch_command.h"
#include "commands/bench/bench_command.h"
#include "commands/client/client_commands.h"
#include "commands/doctor/doctor_command.h"
#include "commands/read/read_command.h"

namespace foveal::cli {
namespace {

using Words = std::span<const std::string>;

constexpr int kUsageStatus = 2;

int print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  return EXIT_SUCCESS;
}

int report(const std::exception& error, int status) {
  fmt::print(stderr, "foveal: {}\n", error.what());
  return status;
}

int run_serve(Words words) {
  if (printed_help(serve_command(), words)) return EXIT_SUCCESS;
  return serve(parse_serve_options(words, read_environment()));
}

struct Subcommand {
  std::string_view name;
  std::string_view arguments;
  std::string_view summary;
  int (*run)(Words words);
};

constexpr Subcommand kSubcommands[] = {
    {"serve", "MODEL", "Serve a folder or a hub id over HTTP", run_serve},
    {"doctor", "MODEL", "Check this machine and a checkpoint", run_doctor},
    {"read", "MODEL FILE...", "Run a prompt over each page, image or video", run_read},
    {"run-batch", "MODEL -i IN -o OUT", "Run a file of requests, with no server", run_batch},
    {"chat", "", "Chat with a running server", run_chat},
    {"complete", "", "Have a running server continue text", run_complete},
    {"bench", "serve", "Measure a running server under load", run_bench},
};

/// vLLM's other commands.
constexpr std::string_view kUnbuiltCommands[] = {"collect-env", "download-kernels", "launch",
                                                 "preload", "snapshot"};

std::string overview() {
  std::string text =
      "foveal serves language and vision-language models, as a drop-in for vLLM.\n\nUsage:\n";
  const auto add = [&](std::string_view name, std::string_view arguments, std::string_view what) {
    text += fmt::format("  foveal {:<30}{}\n", fmt::format("{} {}", name, arguments), what);
  };
  for (const Subcommand& command : kSubcommands) {
    add(command.name, command.arguments, command.summary);
  }
  text += '\n';
  add("COMMAND", "--help", "List a command's flags");
  add("--version", "", "Print the version");
  return text;
}

const Subcommand& find_subcommand(std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto* found = std::ranges::find(kSubcommands, name, &Subcommand::name);
  if (found != std::end(kSubcommands)) return *found;
  if (std::ranges::count(kUnbuiltCommands, name) > 0) {
    throw UsageError("vLLM's command `{}` is not built yet; `foveal --help` lists those that are",
                     name);
  }

  constexpr size_t kMaxSlips = 2;
  name.erase(std::min(name.find('='), name.size()));  // What follows may be a key.
  const auto distance = [&](const Subcommand& command) {
    const bool is_part = name.size() > kMaxSlips && command.name.find(name) != std::string::npos;
    return is_part ? 0 : edit_distance(name, command.name);
  };
  const Subcommand& nearest = *std::ranges::min_element(kSubcommands, {}, distance);
  if (distance(nearest) <= kMaxSlips) {
    throw UsageError("unknown command {}; did you mean `foveal {}`?", quote(name), nearest.name);
  }
  throw UsageError(
      "unknown command {}; to serve a model, run `foveal serve MODEL [flags]`, or see `foveal "
      "--help`",
      quote(name));
}

/// A closed standard stream would lend its number to a socket or a file, and the log would go
/// there.
void fill_closed_streams() {
  for (int number = STDIN_FILENO; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int run(Words words) {
  if (words.empty()) {
    std::fputs(overview().c_str(), stderr);
    return kUsageStatus;
  }
  const std::string& first = words.front();
  if (first == "--version" || first == "-v") return print("foveal " FOVEAL_VERSION "\n");
  if (first == "help" && words.size() > 1) {
    return find_subcommand(words[1]).run(std::vector<std::string>{"--help"});
  }
  if (first == "--help" || first == "-h" || first == "help") return print(overview());
  return find_subcommand(first).run(words.subspan(1));
}

}  // namespace
}  // namespace foveal::cli

int main(int count, char** words) {
  using namespace foveal::cli;
  fill_closed_streams();
  // All ranks are in this process, so the sockets that NCCL opens need no other interface.
  setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  try {
    return run(std::vector<std::string>(words + 1, words + count));
  } catch (const UsageError& error) {
    return report(error, kUsageStatus);
  } catch (const std::exception& error) {
    return report(error, EXIT_FAILURE);
  }
}
