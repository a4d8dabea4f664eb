// Prints docs/flags.md from the flag tables.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/serve_options.h"

namespace foveal::cli {
namespace {

constexpr const char* kIntroduction = R"(# Flags

<!-- Made from the tables in src/cli by `build/bin/flag_reference_probe > docs/flags.md`. -->

These are the flags of `foveal serve`. `foveal run-batch` and Python's `LLM` take all but those under
Server and Security, the latter as keywords: `--max-model-len` is `max_model_len`. In a terminal,
`--help=WORD` shows one group or flag, and `--help=all` everything on this page.

## Syntax

| Form | Example |
| --- | --- |
| A value follows a space or `=`; `_` equals `-`; a unique prefix will do | `--max_model_len=8192` |
| A switch has a `--no-` twin | `--no-enable-prefix-caching` |
| A list runs to the next flag | `--api-key a b` |
| JSON is given whole or key by key; `+` appends to a list | `--limit-mm-per-prompt.image 4` |
| A size takes `k m g t` (×1000, with fractions) or `K M G T` (×1024) | `--max-model-len 32K` |

The command line beats the file of `--config`, which beats environment variables. That file is one YAML
document, which gives each setting once. Its keys are flag names:

```yaml
model: Qwen/Qwen3-VL-8B-Instruct
enable-prefix-caching: false
api-key: [first, second]
limit-mm-per-prompt: {image: 4}
```

A vLLM flag that only tunes its internals is **accepted**, and logged once. One that is not built is
**refused** by name, unless it has its default value. One start names every flag that is refused.
)";

std::string code(std::string_view text) { return text.empty() ? "" : fmt::format("`{}`", text); }

std::string names_of(const Flag& flag) {
  return fmt::format("`{}`", fmt::join(flag.all_spellings(), "`, `"));
}

/// Keeps JSON and wildcards from being read as Markdown.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    if (std::string_view("*|<[").find(letter) != std::string_view::npos) out += '\\';
    out += letter;
  }
  return out;
}

void print_group(const FlagGroup& group, std::string_view noun) {
  fmt::print("\n## {}\n", group.title);
  if (std::ranges::count(group.flags, kHonour, &Flag::treatment) > 0) {
    fmt::print("\n| {} | Default | Meaning |\n| --- | --- | --- |\n", noun);
  }
  std::vector<std::string> accepted;
  std::vector<std::string> refused;
  for (const Flag& flag : group.flags) {
    if (flag.treatment == kHonour) {
      fmt::print("| {} | {} | {} |\n", names_of(flag), code(flag.fallback), escaped(flag.help));
    } else if (flag.treatment == kAccept) {
      accepted.push_back(names_of(flag));
    } else {
      const std::string remark =
          flag.fallback.empty() ? std::string(flag.help) : fmt::format("unless {}", flag.fallback);
      refused.push_back(names_of(flag) + (remark.empty() ? "" : " (" + remark + ")"));
    }
  }
  if (!accepted.empty()) fmt::print("\nAccepted: {}.\n", fmt::join(accepted, ", "));
  if (!refused.empty()) fmt::print("\nRefused: {}.\n", fmt::join(refused, ", "));
}

}  // namespace
}  // namespace foveal::cli

int main() {
  using namespace foveal::cli;
  const Command serve = serve_command();
  std::fputs(kIntroduction, stdout);
  for (const FlagGroup& group : serve.groups) print_group(group, "Flag");
  print_group({"Environment", serve.variables}, "Variable");
}
