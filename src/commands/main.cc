#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "cli/help.h"
#include "cli/serve.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

constexpr int kUsageStatus = 2;
constexpr std::string_view kUnbuiltCommands[] = {"bench",  "chat",    "collect-env", "complete",
                                                 "launch", "preload", "run-batch"};

int print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  return EXIT_SUCCESS;
}

int report(const std::exception& error, int status) {
  fmt::print(stderr, "foveal: {}\n", error.what());
  return status;
}

int run_serve(std::span<const std::string> words) {
  for (const std::string& word : words) {
    if (word == "-h" || word == "--help") return print(serve_help(""));
    if (word.starts_with("--help=")) return print(serve_help(word.substr(word.find('=') + 1)));
  }
  std::vector<std::string> variables;
  for (char** variable = environ; *variable; ++variable) variables.emplace_back(*variable);
  return serve(parse_serve_options(words, variables));
}

int run(std::span<const std::string> words) {
  if (words.empty()) {
    std::fputs(program_help().c_str(), stderr);
    return kUsageStatus;
  }
  const std::string& command = words.front();
  if (command == "serve") return run_serve(words.subspan(1));
  if (command == "--help" || command == "-h" || command == "help") return print(program_help());
  if (command == "--version" || command == "-v") return print("foveal " FOVEAL_VERSION "\n");
  if (std::ranges::count(kUnbuiltCommands, command) > 0) {
    throw UsageError("the command `{}` is not built yet; only `serve` is", command);
  }
  throw UsageError("unknown command {}; to serve a model, run `foveal serve MODEL [flags]`",
                   quote(command.substr(0, command.find('='))));
}

}  // namespace
}  // namespace foveal::cli

int main(int count, char** words) {
  using namespace foveal::cli;
  try {
    return run(std::vector<std::string>(words + 1, words + count));
  } catch (const UsageError& error) {
    return report(error, kUsageStatus);
  } catch (const std::exception& error) {
    return report(error, EXIT_FAILURE);
  }
}
