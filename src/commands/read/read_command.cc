#include "commands/read/read_command.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "cli/help.h"
#include "commands/read/read_runner.h"

namespace foveal::cli {

int run_read(std::span<const std::string> words) {
  if (printed_help(read_command(), words)) return EXIT_SUCCESS;
  const ReadOptions options = parse_read_options(words);
  log::set_level(options.serve.log_level);
  // A closed pipe or a limit on file size is then an error of the write, which can be reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  const std::vector<InputFile> files = list_input_files(options.paths);
  ReadOutput output(options, files);
  ReadRunner runner(options, files, output);
  try {
    runner.run();
    output.sort();
  } catch (const Error& error) {
    const std::string message = fmt::format(
        "foveal: {}{}\n", error.what(),
        options.output && output.succeeded() > 0
            ? "; the pages read so far are saved, and the same command goes on from there"
            : "");
    std::fputs(message.c_str(), stderr);
    return runner.signal_status().value_or(EXIT_FAILURE);
  }
  log::info("Read {} pages in {:.2f} s{}", output.succeeded(), runner.seconds(),
            output.kept() > 0 ? fmt::format(", and kept {} from before", output.kept()) : "");
  if (output.cut_short() > 0) {
    log::warning(
        "{} replies reached --max-tokens or the context; their finish_reason is \"length\"",
        output.cut_short());
  }
  if (output.failed() == 0) return EXIT_SUCCESS;
  throw Error("{} of the files or pages could not be read; their lines say why under \"error\"",
              output.failed());
}

}  // namespace foveal::cli
