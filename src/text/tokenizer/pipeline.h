#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

// The normalizers and pre-tokenizers of `tokenizer.json`, which turn text into the words that the
// model merges. Both are a series of steps.

namespace foveal::pipeline {

struct Piece {
  std::string_view text;
  bool opens_input = false;

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), opens_input && begin == 0};
  }
};

using Sink = std::function<void(Piece)>;

/// Hands on what becomes of a piece, in order. A normalizer hands on exactly one piece.
using Step = std::function<void(Piece, const Sink&)>;
using Steps = std::vector<Step>;

/// Passes `piece` through every step. Empty pieces are dropped on the way.
void run(const Steps& steps, Piece piece, const Sink& sink);

Step normalize(unicode::Form form);
Step lowercase();
Step replace(Pattern pattern, std::string replacement);
Step strip(bool left, bool right);

struct PrependRule {
  bool only_at_input_start = false;
  bool unless_present = false;
};

Step prepend(std::string prefix, PrependRule rule);

/// What becomes of a delimiter.
enum class Delimiter { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

/// The delimiters are the matches of `pattern` or, with `invert`, the text between them.
Step split(Pattern pattern, Delimiter delimiter, bool invert = false);

/// Respells each byte in the byte-level alphabet.
Step spell_bytes();

/// The bytes that `spelling` stands for; itself if it is not all in the byte-level alphabet.
std::string read_spelled_bytes(std::string_view spelling);

}  // namespace foveal::pipeline
