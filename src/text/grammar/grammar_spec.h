#pragma once

#include <optional>
#include <string>
#include <vector>

namespace foveal {

/// What an output must look like, as a request describes it.
struct GrammarSpec {
  enum class Kind {
    kJsonSchema,
    kJsonObject,
    kRegex,
    kChoice,
    kEbnf,
    kStructuralTag,  // xgrammar's JSON for text with constrained parts, such as tool calls.
  };

  Kind kind = Kind::kJsonObject;
  std::string text;                  // The schema, pattern, grammar or tag.
  std::vector<std::string> choices;  // Of kChoice.
  bool disable_any_whitespace = false;
  std::optional<std::string> whitespace_pattern;
  /// Only specs of one owner share a compiled grammar, since the speed of a cache hit would show
  /// that someone else had sent the same spec.
  std::string owner;
};

}  // namespace foveal
