#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cli/flag_value.h"

namespace foveal::cli {

struct ServeOptions;

/// One flag, or one environment variable.
struct Flag {
  enum class Kind {
    kSwitch,  // It has a `--no-` twin; its value is "true" or "false".
    kValue,   // One word. The next three say more of it, for help and type stubs.
    kInteger,
    kSize,  // An integer that may have a suffix.
    kNumber,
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
  Setter set = nullptr;   // Null for what is read elsewhere, such as through Settings.

  std::string_view name() const { return spellings.substr(0, spellings.find(' ')); }
  std::vector<std::string_view> all_spellings() const;
  bool takes_number() const { return kind >= Kind::kInteger && kind <= Kind::kNumber; }
  bool takes_one_word() const { return kind == Kind::kValue || takes_number(); }
  bool matches(std::string_view spelling) const;
  bool is_default(const FlagValue& value) const;
};

// For the tables.
using enum Flag::Kind;
using enum Flag::Treatment;

struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

/// What one command takes. Its parsing, help and suggestions all come from this.
struct Command {
  std::string_view name;   // Such as "bench serve".
  std::string_view usage;  // The lines that open its help.
  std::vector<FlagGroup> groups;
  std::string_view positional;      // The flag that a bare word sets, if any.
  std::span<const Flag> variables;  // The first that matches a variable applies to it.
  bool takes_words = false;       // It reads its bare words itself, however many: see CommandLine.
  std::string_view introduction;  // Follows `usage`, unless help is asked on one topic.
  /// Settings lists the refused flags instead of throwing, so that `to_serve_options` can report
  /// them together with the values that it refuses.
  bool lists_refusals = false;
};

}  // namespace foveal::cli
