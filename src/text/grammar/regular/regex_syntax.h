#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/grammar/regular/terms.h"

namespace foveal {

/// A parsed regular expression.
struct RegexTree {
  enum class Kind {
    kCharacter,
    kSequence,
    kOptions,
    kRepeat,
    kStart,
    kEnd,
    kLineStart,
    kLineEnd,
    kWordEdge,
    kNoWordEdge,
    kAhead,
    kNotAhead
  };

  Kind kind = Kind::kSequence;
  std::vector<RegexTree> parts;
  Term characters = Terms::kNothing;  // Of kCharacter.
  int32_t least = 1;                  // The bounds of kRepeat.
  int32_t most = 1;
  bool asserts = false;  // Whether it holds an anchor, a word boundary or a lookahead.
};

/// What `\w` matches.
CodeRanges word_characters();

/// Parses valid UTF-8 in the syntax of ECMA-262, which JSON Schema prescribes, with the inline
/// flags of Python and Rust, which pydantic passes on. Throws RequestError for what is malformed or
/// not regular. It recurses, so call it through `run_xgrammar`.
RegexTree parse_regex(std::string_view pattern, Terms& terms, bool dot_matches_line_breaks);

[[noreturn]] void refuse_regex(std::string_view pattern, std::string_view fault);

}  // namespace foveal
