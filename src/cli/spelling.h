#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/flags.h"

namespace foveal::cli {

/// One way to name a flag.
struct Spelling {
  std::string text;
  const Flag* flag;
  bool negated = false;  // It is the `--no-` twin.
};

/// What `typed` stands for: exactly, with underscores or as a unique prefix. Throws UsageError,
/// with a suggestion if there is a near miss.
Spelling resolve_flag(const Command& command, std::string_view typed);

/// The flag with exactly this name or alias, or null.
const Flag* find_flag(const Command& command, std::string_view name);

/// The fewest letters to add, drop or change to turn one into the other.
size_t edit_distance(std::string_view from, std::string_view to);

/// The spelling that `name` is most likely a slip for, if any is close.
std::optional<Spelling> nearest_spelling(const Command& command, std::string_view name);

}  // namespace foveal::cli
