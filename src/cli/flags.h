#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cli/flag_value.h"

namespace foveal::cli {

struct ServeOptions;

/// One flag of `foveal serve`, or one environment variable.
struct Flag {
  enum class Kind {
    kSwitch,         // It has a `--no-` twin; its value is "true" or "false".
    kValue,          // One word.
    kOptionalValue,  // One word or none.
    kList,           // The words up to the next flag.
    kJson,           // One word of JSON, or dotted keys.
  };

  enum class Treatment {
    kHonour,
    kAccept,  // It cannot change an answer, and does nothing here.
    kRefuse,  // It is not built, so only its default is allowed.
  };

  using Setter = void (*)(ServeOptions& options, const FlagValue& value);

  /// Separated by spaces; the first is the name and the rest are aliases. A final `*` stands for
  /// any ending.
  std::string_view spellings;
  Kind kind;
  Treatment treatment;
  /// The default as a user would type it, with " or " between equivalents; empty for none.
  std::string_view fallback;
  std::string_view help;  // Of a refused flag, what to do instead.
  Setter set = nullptr;   // Null for what is read elsewhere.

  std::string_view name() const { return spellings.substr(0, spellings.find(' ')); }
  std::vector<std::string_view> all_spellings() const;
  bool matches(std::string_view spelling) const;
  bool is_default(const FlagValue& value) const;
};

struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

/// Every flag, in the order of the help.
std::span<const FlagGroup> serve_flags();

/// The first that matches a variable applies to it.
std::span<const Flag> environment_variables();

}  // namespace foveal::cli
