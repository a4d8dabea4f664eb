#include "cli/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

constexpr size_t kMaxNameBytes = 100;
constexpr size_t kMaxShortNameBytes = 5;

std::vector<Spelling> list_spellings(const Command& command) {
  std::vector<Spelling> spellings;
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view text : flag.all_spellings()) {
        spellings.push_back({std::string(text), &flag});
      }
      if (flag.kind != Flag::Kind::kSwitch) continue;
      spellings.push_back({fmt::format("--no-{}", flag.name().substr(2)), &flag, true});
    }
  }
  return spellings;
}

[[noreturn]] void fail_unknown(const Command& command, std::string_view name) {
  if (!name.starts_with("--") && name.size() > kMaxShortNameBytes) {
    throw UsageError(  // It is not shown, since it may be a key.
        "a long word starts with one dash; write flags with two, and such a value as --flag=VALUE");
  }
  for (const std::string_view secret : {"--api-key", "--hf-token"}) {
    if (!name.starts_with(secret) || name.size() <= secret.size() + 1) continue;
    throw UsageError("unknown flag that starts with {}; put a space before its value", secret);
  }
  if (const std::optional<Spelling> nearest = nearest_spelling(command, name)) {
    throw UsageError("unknown flag {}; did you mean {}?", quote(name), nearest->text);
  }
  throw UsageError("unknown flag {}; `foveal {} --help` lists the flags", quote(name),
                   command.name);
}

}  // namespace

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

Spelling resolve_flag(const Command& command, std::string_view typed) {
  std::string name(typed);
  std::ranges::replace(name, '_', '-');
  const std::vector<Spelling> spellings = list_spellings(command);
  const Spelling* completion = nullptr;
  std::vector<std::string_view> completions;
  for (const Spelling& spelling : spellings) {
    if (spelling.text == name) return spelling;
    if (spelling.text.ends_with('*') && spelling.flag->matches(name)) return {name, spelling.flag};
    if (name.size() > 2 && name.starts_with("--") && spelling.text.starts_with(name)) {
      completion = &spelling;
      completions.push_back(spelling.text);
    }
  }
  if (!completion) fail_unknown(command, name);
  if (completions.size() == 1) return *completion;
  throw UsageError("{} is ambiguous: it could be {}", name, fmt::join(completions, ", "));
}

const Flag* find_flag(const Command& command, std::string_view name) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (flag.matches(name)) return &flag;
    }
  }
  return nullptr;
}

std::optional<Spelling> nearest_spelling(const Command& command, std::string_view name) {
  std::optional<Spelling> nearest;
  size_t least = kMaxNameBytes;
  for (const Spelling& spelling : list_spellings(command)) {
    const size_t distance = edit_distance(name.substr(0, kMaxNameBytes), spelling.text);
    if (distance < least && distance <= std::min(name.size(), spelling.text.size()) / 3) {
      nearest = spelling;
      least = distance;
    }
  }
  return nearest;
}

}  // namespace foveal::cli
